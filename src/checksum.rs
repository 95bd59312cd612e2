//! The checksum of tensors, cache keys and shaders.

/// CRC-32C.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
