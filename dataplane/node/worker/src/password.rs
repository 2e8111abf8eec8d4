//! The admin password, with one limit on guesses however they arrive.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use secrecy::SecretString;

use crate::is_secret;
use crate::pace::Rate;

const WRONG_GUESSES: Rate = Rate { spacing: Duration::from_secs(1), burst: 100 };

pub struct AdminPassword {
    secret: SecretString,
    paid_until: Mutex<Instant>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PasswordRefusal {
    #[error("This needs the cluster's admin password.")]
    Wrong,
    #[error("Too many wrong admin passwords were tried. Try again in a few seconds.")]
    TooManyGuesses,
}

impl AdminPassword {
    pub fn new(secret: SecretString) -> Self {
        Self { secret, paid_until: Instant::now().into() }
    }

    /// Past the limit even the right one is refused, or a guess would still learn something.
    pub fn check(&self, offered: &str, now: Instant) -> Result<(), PasswordRefusal> {
        if offered.is_empty() {
            return Err(PasswordRefusal::Wrong);
        }
        let mut paid_until = self.paid_until.lock();
        let mut if_wrong = *paid_until;
        if !WRONG_GUESSES.book(&mut if_wrong, now).is_zero() {
            return Err(PasswordRefusal::TooManyGuesses);
        }
        if is_secret(&self.secret, offered) {
            return Ok(());
        }
        *paid_until = if_wrong;
        Err(PasswordRefusal::Wrong)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wrong_guesses_count_and_then_none_is_answered_for_a_while() {
        let (password, now) = (AdminPassword::new("right".into()), Instant::now());
        for _ in 0..100 {
            assert_eq!(password.check("right", now), Ok(()));
            assert_eq!(password.check("", now), Err(PasswordRefusal::Wrong));
            assert_eq!(password.check("wrong", now), Err(PasswordRefusal::Wrong));
        }
        assert_eq!(password.check("right", now), Err(PasswordRefusal::TooManyGuesses));
        assert_eq!(password.check("right", now + Duration::from_secs(1)), Ok(()));
    }
}
