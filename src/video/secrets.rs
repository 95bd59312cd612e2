//! Keeps the secrets in an address out of all that is shown or saved.

use std::ops::Range;
use std::path::Path;

use super::origin::EXTENSIONS;
use crate::checksum::checksum;
use crate::picture::has_extension;

/// Parts of the names under which cameras take a password, such as `loginpas`, `pwd` and `psw`.
const PASSWORD_PARTS: [&str; 5] = ["pas", "pw", "psw", "secret", "auth"];
const PASSWORD_NAMES: [&str; 2] = ["p", "pin"];
const HIDDEN: &str = "***";

struct Secret {
    place: Range<usize>,
    /// A person chose it, so it could be guessed from a checksum. Other values may say which video is meant.
    is_password: bool,
}

/// Any name may hold a secret, so every value in `name=value` is one, but for small numbers and videos' names.
fn secrets(address: &str) -> Vec<Secret> {
    let Some((_, rest)) = address.split_once(":/") else { return vec![] };
    let start = address.len() - rest.trim_start_matches('/').len();
    // People leave `@` and `/` unescaped in passwords, so one runs to the last `@`. A name alone may be a token.
    let login =
        address.rfind('@').filter(|&at| at > start).and_then(|at| match address[start..at].find(':') {
            Some(colon) => Some(start + colon + 1..at),
            None => (!address[start..at].contains('/')).then_some(start..at),
        });
    let lower = address.to_ascii_lowercase();
    let value = |(equals, _): (usize, &str)| {
        let name = lower[..equals].rsplit(['?', '&', '/', ';']).next().unwrap_or_default();
        let value = lower[equals + 1..].split('&').next().unwrap_or_default();
        let is_password =
            PASSWORD_NAMES.contains(&name) || PASSWORD_PARTS.iter().any(|part| name.contains(part));
        let is_small_number = value.len() <= 3 && value.bytes().all(|byte| byte.is_ascii_digit());
        let is_harmless = is_small_number || has_extension(Path::new(value), &EXTENSIONS);
        let place = equals + 1..equals + 1 + value.len();
        (is_password || !is_harmless).then_some(Secret { place, is_password })
    };
    let login = login.map(|place| Secret { place, is_password: true });
    let all = login.into_iter().chain(lower.match_indices('=').filter_map(value));
    all.filter(|secret| !secret.place.is_empty()).collect()
}

fn starred(address: &str, hides: impl Fn(&Secret) -> bool) -> String {
    let secrets = Vec::from_iter(secrets(address).into_iter().filter(hides));
    let is_secret = |place: usize| secrets.iter().any(|secret| secret.place.contains(&place));
    let shown = |(place, c): (usize, char)| match is_secret(place) {
        true if is_secret(place - 1) => String::new(),
        true => HIDDEN.to_owned(),
        false => c.to_string(),
    };
    address.char_indices().map(shown).collect()
}

/// An address, or text that ends in one, with its passwords and tokens replaced by stars. If those might be what tells
/// it from another address, it ends in `#` and a checksum.
pub fn without_secrets(address: &str) -> String {
    let shown = starred(address, |_| true);
    match shown == starred(address, |secret| secret.is_password) {
        true => shown,
        false => format!("{shown}#{}", fingerprint(address)),
    }
}

/// Tells addresses apart by all but their passwords.
fn fingerprint(address: &str) -> String {
    format!("{:08x}", checksum(starred(address, |secret| secret.is_password).as_bytes()))
}

/// A file name for an address: the letters and digits after its scheme and login, and then its checksum.
pub fn file_name(address: &str) -> String {
    let shown = starred(address, |_| true);
    let place = shown.rsplit_once('@').or(shown.split_once("://")).map_or(&*shown, |parts| parts.1);
    let words = place.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{:.150}_{}", Vec::from_iter(words).join("_"), fingerprint(address))
}

/// A message that may repeat the address, or parts of it, with the secrets replaced by stars.
pub fn cleaned(message: &str, address: &str) -> String {
    let hide = |text: String, secret: Secret| text.replace(&address[secret.place], HIDDEN);
    let pieces =
        message.split(address).map(|piece| secrets(address).into_iter().fold(piece.to_owned(), hide));
    Vec::from_iter(pieces).join(&without_secrets(address))
}
