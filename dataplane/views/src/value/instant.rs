//! Dates and timestamps, as microseconds since 1970. The ends of `i128` are the infinities.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone};
use syncline_query::datetime::{days_since_epoch, instant_us};

use super::{Raise, Type};

pub const SECOND: i128 = 1_000_000;
pub const DAY: i128 = 86_400 * SECOND;
/// The calendar repeats after 400 years, which have this many days.
const CYCLE_DAYS: i64 = 146_097;

pub fn is_finite(at: i128) -> bool {
    at != i128::MIN && at != i128::MAX
}

pub fn parse(text: &str) -> Option<i128> {
    match text {
        "infinity" => Some(i128::MAX),
        "-infinity" => Some(i128::MIN),
        _ => instant_us(text),
    }
}

pub fn print(at: i128) -> String {
    if !is_finite(at) {
        return if at < 0 { "-infinity" } else { "infinity" }.to_owned();
    }
    let ((year, month, day), time) = (civil(at), at.rem_euclid(DAY));
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    let (seconds, us) = (time / SECOND, time % SECOND);
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{us:06}{era}")
}

/// Changes a finite value into one of type `ty`, if that is in range. Infinities stay.
pub fn map(at: i128, ty: Type, change: impl FnOnce(i128) -> i128) -> Result<i128, Raise> {
    if !is_finite(at) {
        return Ok(at);
    }
    let end = midnight(if ty == Type::Date { 5_874_898 } else { 294_277 }, 1, 1);
    Some(change(at))
        .filter(|at| (midnight(-4713, 11, 24)..end).contains(at))
        .ok_or(Raise::OutOfRange)
}

fn midnight(year: i64, month: i64, day: i64) -> i128 {
    i128::from(days_since_epoch(year, month, day)) * DAY
}

/// The year, month and day. Like its inverse, it counts years from March.
fn civil(at: i128) -> (i64, i64, i64) {
    let days = at.div_euclid(DAY) as i64 - days_since_epoch(0, 3, 1);
    let (cycle, day) = (days.div_euclid(CYCLE_DAYS), days.rem_euclid(CYCLE_DAYS));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (
        cycle * 400 + year + i64::from(month >= 10),
        (month + 2) % 12 + 1,
        day - (153 * month + 2) / 5 + 1,
    )
}

/// What `date_trunc` rounds down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Micros(i128),
    Week,
    Months(i64),
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        Some(match name.strip_suffix('s').unwrap_or(&name) {
            "microsecond" => Self::Micros(1),
            "millisecond" => Self::Micros(1000),
            "second" => Self::Micros(SECOND),
            "minute" => Self::Micros(60 * SECOND),
            "hour" => Self::Micros(3600 * SECOND),
            "day" => Self::Micros(DAY),
            "week" => Self::Week,
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => return None,
        })
    }

    /// Rounds down on a zone's clock. Below a day, the offset stays as it is.
    pub fn truncate(self, at: i128, zone: &Zone) -> i128 {
        let offset = zone.offset_at(at);
        let local = at + offset;
        match self {
            Self::Micros(length) if length < DAY => local - local.rem_euclid(length) - offset,
            Self::Micros(length) => zone.instant_of(local - local.rem_euclid(length)),
            // 1970 began three days after a Monday.
            Self::Week => zone.instant_of(local - (local + 3 * DAY).rem_euclid(7 * DAY)),
            Self::Months(months) => {
                let (year, month, _) = civil(local);
                zone.instant_of(midnight(year, month - (month - 1) % months, 1))
            }
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Zone(TimeZone);

impl Zone {
    pub const UTC: Self = Self(TimeZone::UTC);

    /// UTC, or a zone such as `Europe/Paris`. What other names mean depends on Postgres's settings.
    pub fn named(name: &str) -> Option<Self> {
        if ["utc", "gmt"].iter().any(|utc| name.eq_ignore_ascii_case(utc)) {
            return Some(Self::UTC);
        }
        TimeZone::get(name).ok().filter(|_| name.contains('/')).map(Self)
    }

    pub fn offset_at(&self, at: i128) -> i128 {
        i128::from(self.0.to_offset(with_same_rules(at)).seconds()) * SECOND
    }

    /// When the zone's clock shows `local`. Around a change of offset, it is the later reading.
    pub fn instant_of(&self, local: i128) -> i128 {
        let clock = TimeZone::UTC.to_datetime(with_same_rules(local));
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { after: offset, .. }) =
            self.0.to_ambiguous_timestamp(clock).offset();
        local - i128::from(offset.seconds()) * SECOND
    }
}

/// Shows only the name, since a plan's fingerprint includes this.
impl std::fmt::Debug for Zone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or_default())
    }
}

/// A time within the library's range at which every zone has the same offset as at `at`.
fn with_same_rules(at: i128) -> Timestamp {
    let (far, cycle) = (midnight(9000, 1, 1), i128::from(CYCLE_DAYS) * DAY);
    let at = if at > far { far + (at - far) % cycle } else { at };
    Timestamp::from_second(at.div_euclid(SECOND) as i64).unwrap_or_default()
}
