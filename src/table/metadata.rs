//! Keys and values of metadata may be any bytes, such as a pickle, but arrow-rs holds strings.
//! So in a field's or a schema's metadata, each character stands for one byte.

pub fn from_bytes(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if text.is_ascii() => text.into(),
        _ => bytes.iter().map(|&byte| char::from(byte)).collect(),
    }
}

pub fn to_bytes(text: &str) -> Vec<u8> {
    if text.is_ascii() { text.into() } else { text.chars().map(|character| character as u8).collect() }
}
