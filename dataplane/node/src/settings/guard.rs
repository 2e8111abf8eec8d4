//! The address guard, for a node that runs a stranger's settings.

use syncline_model::address::AddressGuard;
use syncline_upstream::ConnectOptions;

use super::{SettingError, Variables};

pub(super) fn read(variables: &Variables) -> Result<Option<AddressGuard>, SettingError> {
    const RANGES: &str = "SYNCLINE_ALLOWED_RANGES";
    let guard = variables.text(RANGES).unwrap_or_default().parse();
    let guard = guard.map_err(|why| SettingError::new(RANGES, format!("cannot be used: {why}")))?;
    Ok(variables.flag("SYNCLINE_ADDRESS_GUARD")?.unwrap_or(false).then_some(guard))
}

/// Keeps every connection made with these options to what the guard permits, if it is on.
pub fn guard_upstream(
    options: ConnectOptions,
    variables: &Variables,
) -> Result<ConnectOptions, SettingError> {
    Ok(match read(variables)? {
        Some(guard) => options.restricted_to(move |address| guard.permits(address)),
        None => options,
    })
}
