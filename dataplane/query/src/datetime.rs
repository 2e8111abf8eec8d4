//! Dates and times in `DateStyle=ISO`. Date libraries stop at the year 9999; Postgres does not.

use crate::MAX_SAFE_INTEGER;

const DAY_MS: i64 = 86_400_000;

/// Milliseconds since the Unix epoch, with microseconds as the fraction. No zone means UTC.
pub fn instant_ms(text: &str) -> Option<f64> {
    match text {
        "infinity" => Some(f64::INFINITY),
        "-infinity" => Some(f64::NEG_INFINITY),
        _ => instant_us(text).map(nearest_ms),
    }
}

/// Microseconds since the Unix epoch, of a finite date or timestamp. No zone means UTC.
pub fn instant_us(text: &str) -> Option<i128> {
    let before_christ = text.strip_suffix(" BC");
    let mut input = Input(before_christ.unwrap_or(text).as_bytes());
    let (year, _) = input.digits(7)?;
    let (month, day) = (input.after(b'-')?, input.after(b'-')?);
    let time_us = if input.skip(b' ') { input.clock_us()? - input.offset_us()? } else { 0 };
    if !input.0.is_empty() || !(1..=12).contains(&month) || !(1..=31).contains(&day) {
        return None;
    }
    // 1 BC is year 0.
    let year = if before_christ.is_some() { 1 - year } else { year };
    let day_ms = days_since_epoch(year, month, day) * DAY_MS;
    Some(i128::from(day_ms) * 1000 + i128::from(time_us))
}

/// Converts microseconds to milliseconds. It rounds once, so the result is the nearest double.
fn nearest_ms(us: i128) -> f64 {
    if us.abs() <= MAX_SAFE_INTEGER.into() {
        us as i64 as f64 / 1000.0
    } else {
        ((us << 32) / 1000) as f64 / (1_u64 << 32) as f64
    }
}

/// Whole milliseconds since midnight in UTC. `24:00:00` stays at the end of the day.
pub fn time_of_day_ms(text: &str) -> Option<i64> {
    let mut input = Input(text.as_bytes());
    let ms = input.clock_us()? / 1000 - input.offset_us()? / 1000;
    input.0.is_empty().then(|| if ms == DAY_MS { ms } else { ms.rem_euclid(DAY_MS) })
}

/// The days since 1970 in the proleptic Gregorian calendar. It counts years from March so that leap
/// days come last.
pub fn days_since_epoch(year: i64, month: i64, day: i64) -> i64 {
    const MARCH_OF_YEAR_ZERO: i64 = -719_468;
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    MARCH_OF_YEAR_ZERO + year * 365 + leap_days + (153 * month + 2) / 5 + day - 1
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    /// `HH:MM:SS[.ffffff]`
    fn clock_us(&mut self) -> Option<i64> {
        let seconds = self.pair()? * 3600 + self.after(b':')? * 60 + self.after(b':')?;
        let (fraction, places) = if self.skip(b'.') { self.digits(6)? } else { (0, 0) };
        Some(seconds * 1_000_000 + fraction * 10_i64.pow(6 - places))
    }

    /// `[±HH[:MM[:SS]]]`
    fn offset_us(&mut self) -> Option<i64> {
        let west = self.skip(b'-');
        if !west && !self.skip(b'+') {
            return Some(0);
        }
        let mut seconds = self.pair()? * 3600;
        for unit in [60, 1] {
            if self.skip(b':') {
                seconds += self.pair()? * unit;
            }
        }
        Some(if west { -seconds } else { seconds } * 1_000_000)
    }

    fn after(&mut self, separator: u8) -> Option<i64> {
        self.skip(separator).then(|| self.pair())?
    }

    fn pair(&mut self) -> Option<i64> {
        let &[tens @ b'0'..=b'9', ones @ b'0'..=b'9'] = self.0.split_off(..2)? else { return None };
        Some(i64::from((tens - b'0') * 10 + (ones - b'0')))
    }

    /// A number and how many digits it has.
    fn digits(&mut self, at_most: usize) -> Option<(i64, u32)> {
        let count = self.0.iter().take(at_most).take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..count).filter(|digits| !digits.is_empty())?;
        Some((digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')), count as u32))
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.0.first() == Some(&byte) && self.0.split_off_first().is_some()
    }
}
