//! Turns a JSON value into a typed one. A fault says where it is and what was expected, in words for people.
//!
//! serde_json's own errors are text that names Rust types. These are data, so each reader can word them.

use std::fmt;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Expected, Unexpected, Visitor, value::BorrowedStrDeserializer,
};
use serde_json::{Value, json};

use crate::model::did_you_mean;

type Names = &'static [&'static str];

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct DecodeError {
    /// Such as `.spec.containers[0]`. Empty for the value as a whole.
    pub path: String,
    pub cause: DecodeCause,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeCause {
    #[error("invalid type: {found}, expected {expected}")]
    WrongType { found: String, expected: String },
    #[error("invalid value: {found}, expected {expected}")]
    OutOfRange { found: String, expected: String },
    #[error("unknown value `{0}`{advice}", advice = advise(.0, .1))]
    UnknownValue(String, Names),
    #[error("unknown key `{0}`{advice}", advice = advise(.0, .1))]
    UnknownKey(String, Vec<&'static str>),
    #[error("missing key `{0}`")]
    MissingKey(&'static str),
    /// A type's own words.
    #[error("{0}")]
    Refused(String),
}

pub(crate) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, DecodeError> {
    T::deserialize(Decoder(value))
}

/// Reads JSON that nodeherd has written itself, whose faults need no wording for people.
pub(crate) fn reread<T: DeserializeOwned>(value: &Value) -> serde_json::Result<T> {
    T::deserialize(value)
}

/// The keys of a struct that denies unknown ones. serde names them only in its refusal of another.
pub(crate) fn keys_of<T: DeserializeOwned>() -> Vec<&'static str> {
    match decode::<T>(&json!({"": null})).err().map(|error| error.cause) {
        Some(DecodeCause::UnknownKey(_, known)) => known,
        _ => Vec::new(),
    }
}

fn advise(given: &str, known: &[&str]) -> String {
    let suggestion = did_you_mean(given, known.iter().copied());
    if suggestion.is_empty() { format!(", expected {}", one_of(known)) } else { suggestion }
}

fn one_of(names: &[&str]) -> String {
    match names {
        [only] => format!("`{only}`"),
        [first, second] => format!("`{first}` or `{second}`"),
        _ => format!("one of `{}`", names.join("`, `")),
    }
}

fn describe(found: Unexpected) -> String {
    if found == Unexpected::Unit { "null".into() } else { found.to_string() }
}

impl DecodeError {
    pub fn under(self, step: impl fmt::Display) -> Self {
        Self { path: format!("{step}{}", self.path), ..self }
    }

    /// Puts `words` in the place of a Rust type's name, unless the fault lies deeper.
    fn expecting(mut self, words: &str) -> Self {
        use DecodeCause::{OutOfRange, WrongType};
        if let (WrongType { expected, .. } | OutOfRange { expected, .. }, "") = (&mut self.cause, &*self.path)
        {
            *expected = words.into();
        }
        self
    }
}

impl From<DecodeCause> for DecodeError {
    fn from(cause: DecodeCause) -> Self {
        Self { path: String::new(), cause }
    }
}

impl de::Error for DecodeError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        DecodeCause::Refused(message.to_string()).into()
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        DecodeCause::WrongType { found: describe(found), expected: expected.to_string() }.into()
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        DecodeCause::OutOfRange { found: describe(found), expected: expected.to_string() }.into()
    }

    fn unknown_variant(given: &str, known: Names) -> Self {
        DecodeCause::UnknownValue(given.into(), known).into()
    }

    fn unknown_field(given: &str, known: Names) -> Self {
        DecodeCause::UnknownKey(given.into(), known.into()).into()
    }

    fn missing_field(key: &'static str) -> Self {
        DecodeCause::MissingKey(key).into()
    }
}

#[derive(Clone, Copy)]
struct Decoder<'de>(&'de Value);

impl Decoder<'_> {
    fn whole_number(self, otherwise: &'static str) -> &'static str {
        if self.0.is_string() { "a whole number, without quotes" } else { otherwise }
    }

    fn text(self) -> &'static str {
        if self.0.is_object() { "text; in YAML, start it with `|`" } else { "text; put it in quotes" }
    }
}

/// For each of serde's hints of what a type wants, the words for that.
macro_rules! expectations {
    ($($hint:ident => $words:expr;)*) => {$(
        fn $hint<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
            let words: fn(Self) -> &'static str = $words;
            self.deserialize_any(visitor).map_err(|error| error.expecting(words(self)))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Decoder<'de> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(negative)) => visitor.visit_i64(negative),
                _ => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Object(entries) => visitor.visit_map(Entries { rest: entries.iter(), current: None }),
        }
    }

    expectations! {
        deserialize_u8 => |_| "a whole number from 0 to 255, without quotes";
        deserialize_u16 => |found| found.whole_number("a whole number up to 65535");
        deserialize_u32 => |found| found.whole_number("a whole number, 0 or more");
        deserialize_u64 => |found| found.whole_number("a whole number, 0 or more");
        deserialize_i32 => |found| found.whole_number("a whole number up to 2147483647");
        deserialize_i64 => |found| found.whole_number("a whole number");
        deserialize_f64 => |_| "a number, without quotes";
        deserialize_string => Self::text;
        deserialize_seq => |_| "a list";
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        visitor.visit_newtype_struct(self)
    }

    /// People write an enum as one word.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        known: Names,
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        match self.0 {
            Value::String(word) => visitor.visit_enum(BorrowedStrDeserializer::new(word)),
            _ => self.deserialize_any(visitor).map_err(|error| error.expecting(&one_of(known))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 f32 char str bytes byte_buf unit unit_struct tuple tuple_struct map struct identifier
    }
}

struct Items<'de>(std::iter::Enumerate<std::slice::Iter<'de, Value>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = DecodeError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, DecodeError> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Decoder(item)).map(Some).map_err(|error| error.under(format_args!("[{index}]")))
    }
}

struct Entries<'de> {
    rest: serde_json::map::Iter<'de>,
    current: Option<(&'de String, &'de Value)>,
}

impl Entries<'_> {
    fn place(&self, error: DecodeError) -> DecodeError {
        error.under(format_args!(".{}", self.current.map_or("", |(key, _)| key)))
    }
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = DecodeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, DecodeError> {
        self.current = self.rest.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        seed.deserialize(BorrowedStrDeserializer::new(key)).map(Some).map_err(|error| self.place(error))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, DecodeError> {
        let value = self.current.map_or(&Value::Null, |(_, value)| value);
        seed.deserialize(Decoder(value)).map_err(|error| self.place(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Placement, ZoneName};

    #[derive(Debug, Default, serde::Deserialize, PartialEq)]
    #[serde(default, deny_unknown_fields)]
    struct Sample {
        size: Option<u32>,
        note: String,
        zones: Vec<ZoneName>,
        placement: Placement,
        inner: Vec<Sample>,
    }

    #[test]
    fn it_reads_what_serde_json_reads() {
        let value =
            json!({"size": 3, "note": "é", "zones": ["a"], "placement": "spread", "inner": [{"size": null}]});
        assert_eq!(decode::<Sample>(&value).unwrap(), serde_json::from_value(value.clone()).unwrap());
        assert_eq!(decode::<Value>(&json!([value, -1, 1.5, true])).unwrap(), json!([value, -1, 1.5, true]));
        assert_eq!(keys_of::<Sample>(), ["size", "note", "zones", "placement", "inner"]);
    }

    #[test]
    fn a_fault_has_its_place_and_names_no_rust_type() {
        for (value, expected) in [
            (json!({"size": -1}), ".size: invalid value: integer `-1`, expected a whole number, 0 or more"),
            (
                json!({"size": "3"}),
                r#".size: invalid type: string "3", expected a whole number, without quotes"#,
            ),
            (json!({"note": {}}), ".note: invalid type: map, expected text; in YAML, start it with `|`"),
            (json!({"zones": null}), ".zones: invalid type: null, expected a list"),
            (
                json!({"zones": ["a", 1]}),
                ".zones[1]: invalid type: integer `1`, expected text; put it in quotes",
            ),
            (json!({"placement": "spred"}), ".placement: unknown value `spred`; did you mean `spread`?"),
            (
                json!({"placement": true}),
                ".placement: invalid type: boolean `true`, expected `any` or `spread`",
            ),
            (json!({"inner": [{"sise": 1}]}), ".inner[0].sise: unknown key `sise`; did you mean `size`?"),
            // Text that reads like one of serde's messages is only text.
            (
                json!({"placement": "`x`, expected u8"}),
                ".placement: unknown value ``x`, expected u8`, expected `any` or `spread`",
            ),
        ] {
            let error = decode::<Sample>(&value).unwrap_err();
            assert_eq!(format!("{}: {error}", error.path), expected);
        }
    }
}
