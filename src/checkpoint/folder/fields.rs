//! Reads a config's values, with errors that name the field.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

pub struct Fields<'a> {
    /// What precedes a field's name in messages.
    prefix: String,
    json: &'a Value,
}

impl<'a> Fields<'a> {
    pub fn new(prefix: &str, json: &'a Value) -> Self {
        Self { prefix: prefix.to_owned(), json }
    }

    pub fn section(&self, name: &str) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), json: &self.json[name] }
    }

    /// None if the field is absent or null.
    pub fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = &self.json[name];
        // Python writes 1.0 where it means 1.
        let whole = value
            .as_f64()
            .filter(|number| value.is_f64() && number.fract() == 0.0)
            .map(|number| Value::from(number as i64));
        serde::Deserialize::deserialize(whole.as_ref().unwrap_or(value)).map_err(|_| self.unsupported(name))
    }

    pub fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::Model(format!("{}{name} is missing", self.prefix)))
    }

    pub fn or<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    /// Refuses any value but `supported`, which is also the default.
    pub fn only<T: DeserializeOwned + PartialEq>(&self, name: &str, supported: T) -> Result<()> {
        match self.optional::<T>(name)? {
            Some(value) if value != supported => Err(self.unsupported(name)),
            _ => Ok(()),
        }
    }

    pub fn unsupported(&self, name: &str) -> Error {
        Error::Model(format!("{}{name} = {} is not supported", self.prefix, self.json[name]))
    }
}
