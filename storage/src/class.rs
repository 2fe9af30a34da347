//! The key that says what a step is.

use replay_common::settings::{ConfigError, Section, Setting};

/// Takes the `cls` of a step. In the legacy form its other keys stand under `args`, and those then replace `keys`.
pub fn read_class(keys: &mut Section) -> Result<Setting, ConfigError> {
    let cls = keys.required("cls")?;
    if keys.has("args") {
        let args = keys.section("args")?;
        keys.only_warn_of_unknown_keys();
        std::mem::replace(keys, args).finish()?;
    }
    Ok(cls)
}
