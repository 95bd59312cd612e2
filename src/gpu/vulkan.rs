//! A query to the Vulkan driver that wgpu does not make.

use ash::vk;
use wgpu::hal::api::Vulkan;

/// Some drivers list shapes of cooperative matrices with the feature itself off. wgpu goes by the list, and then
/// panics on opening the device.
pub fn lacks_matrices(adapter: &wgpu::Adapter) -> bool {
    if !adapter.features().contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX) {
        return false;
    }
    // SAFETY: the adapter's handles are only read, and not kept.
    let Some(raw) = (unsafe { adapter.as_hal::<Vulkan>() }) else { return false };
    let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
    let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut matrices);
    let instance = raw.shared_instance().raw_instance();
    // SAFETY: wgpu offers the feature only where the driver has its extension, which needs this call's Vulkan 1.1.
    unsafe { instance.get_physical_device_features2(raw.raw_physical_device(), &mut features) };
    matrices.cooperative_matrix == vk::FALSE
}
