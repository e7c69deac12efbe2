//! Reads protocol buffers field by field, with no generated code, so that unknown fields pass through untouched.

use anyhow::{Result, ensure};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

pub struct Field<'a> {
    pub number: u32,
    /// The field as it was encoded, with its key.
    pub encoded: &'a [u8],
    /// A string's or a message's bytes, or a number's encoding.
    pub value: &'a [u8],
}

pub fn fields(mut message: &[u8]) -> Result<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (number, wire_type) = decode_key(&mut message)?;
        let mut value = message;
        skip_field(wire_type, number, &mut message, DecodeContext::default())?;
        if wire_type == WireType::LengthDelimited {
            decode_varint(&mut value)?;
        }
        let (encoded, value) = (&start[..start.len() - message.len()], &value[..value.len() - message.len()]);
        fields.push(Field { number, encoded, value });
    }
    Ok(fields)
}

/// The value of a field that is not repeated.
pub fn field(message: &[u8], number: u32) -> Result<Option<&[u8]>> {
    Ok(fields(message)?.into_iter().rfind(|field| field.number == number).map(|field| field.value))
}

/// Fails if a plugin's response holds an error among the diagnostics in field `number`.
pub fn check_diagnostics(response: &[u8], number: u32) -> Result<()> {
    const SEVERITY: u32 = 1;
    const SUMMARY: u32 = 2;
    const WARNING: &[u8] = &[2];
    for diagnostic in fields(response)?.iter().filter(|field| field.number == number) {
        let summary = String::from_utf8_lossy(field(diagnostic.value, SUMMARY)?.unwrap_or_default());
        ensure!(field(diagnostic.value, SEVERITY)? == Some(WARNING), "{summary}");
    }
    Ok(())
}

/// Encodes a string, bytes or a message as a field.
pub fn encode(number: u32, value: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::encode_key(number, WireType::LengthDelimited, &mut encoded);
    prost::encoding::encode_varint(value.len() as u64, &mut encoded);
    encoded.extend_from_slice(value);
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diagnostic(severity: u8, summary: &str) -> Vec<u8> {
        encode(1, &[vec![0x08, severity], encode(2, summary.as_bytes())].concat())
    }

    #[test]
    fn a_warning_passes_and_an_error_fails_with_its_summary() {
        assert!(check_diagnostics(&[], 1).is_ok());
        assert!(check_diagnostics(&diagnostic(2, "deprecated"), 1).is_ok());
        let both = [diagnostic(2, "deprecated"), diagnostic(1, "no credentials")].concat();
        assert_eq!(check_diagnostics(&both, 1).unwrap_err().to_string(), "no credentials");
    }

    #[test]
    fn a_message_cut_short_is_an_error() {
        let message = encode(3, &[7; 300]);
        assert_eq!(field(&message, 3).unwrap(), Some(&[7; 300][..]));
        for length in 1..message.len() {
            assert!(fields(&message[..length]).err().unwrap().is::<prost::DecodeError>());
        }
    }
}
