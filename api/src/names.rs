//! The names of organisations, clusters and locations, which appear in URLs.

const MAX_LENGTH: usize = 40;

pub fn normalise(name: &str) -> Result<String, String> {
    let name = name.trim().to_ascii_lowercase();
    let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    if plain && (1..=MAX_LENGTH).contains(&name.len()) && name.trim_matches('-') == name {
        return Ok(name);
    }
    Err(format!("use 1 to {MAX_LENGTH} letters, digits and inner hyphens, such as `my-app`"))
}
