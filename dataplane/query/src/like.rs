//! `LIKE` and `ILIKE` as the client evaluates them.

/// A pattern, cut at each `%` into runs that must occur in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    runs: Runs,
    fold_case: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Runs {
    Plain(Vec<String>),
    /// Runs with wildcards. `None` is `_`, which on the client stands for one UTF-16 unit.
    Wild(Vec<Vec<Option<u16>>>),
}

impl Pattern {
    /// Parses a pattern. `None` if it ends in its escape character.
    pub fn new(pattern: &str, fold_case: bool) -> Option<Self> {
        let pattern = if fold_case { pattern.to_lowercase() } else { pattern.to_owned() };
        let mut runs = Vec::new();
        let mut run = Vec::new();
        let mut units = pattern.encode_utf16();
        while let Some(unit) = units.next() {
            match u8::try_from(unit) {
                Ok(b'%') => runs.push(std::mem::take(&mut run)),
                Ok(b'_') => run.push(None),
                Ok(b'\\') => run.push(Some(units.next()?)),
                _ => run.push(Some(unit)),
            }
        }
        runs.push(run);
        let plain = |run: &Vec<Option<u16>>| {
            String::from_utf16(&run.iter().copied().collect::<Option<Vec<_>>>()?).ok()
        };
        let runs = match runs.iter().map(plain).collect() {
            Some(plain) => Runs::Plain(plain),
            None => Runs::Wild(runs),
        };
        Some(Self { runs, fold_case })
    }

    /// Whether it has a `_`, with which matching costs the pattern's length for each character.
    pub fn is_wild(&self) -> bool {
        matches!(self.runs, Runs::Wild(_))
    }

    pub fn folds_case(&self) -> bool {
        self.fold_case
    }

    /// The pieces of text that every match contains, once it is in lower case if case is folded.
    pub fn literals(&self) -> Vec<String> {
        let text = |units: &[Option<u16>]| {
            String::from_utf16(&units.iter().flatten().copied().collect::<Vec<_>>()).ok()
        };
        match &self.runs {
            Runs::Plain(runs) => runs.clone(),
            Runs::Wild(runs) => {
                runs.iter().flat_map(|run| run.split(Option::is_none)).filter_map(text).collect()
            }
        }
    }

    pub fn matches(&self, text: &str) -> bool {
        let folded = self.fold_case.then(|| text.to_lowercase());
        let text = folded.as_deref().unwrap_or(text);
        match &self.runs {
            Runs::Plain(runs) => match_plain(runs, text),
            Runs::Wild(runs) => match_wild(runs, &text.encode_utf16().collect::<Vec<_>>()),
        }
        .is_some()
    }
}

fn match_plain(runs: &[String], text: &str) -> Option<()> {
    let [first, middle @ .., last] = runs else { return (runs.first()? == text).then_some(()) };
    let mut rest = text.strip_prefix(first)?.strip_suffix(last)?;
    let Some((closing, leading)) = middle.split_last() else { return Some(()) };
    for run in leading {
        rest = rest.split_once(run)?.1;
    }
    // Several times faster than finding where it is.
    rest.contains(closing.as_str()).then_some(())
}

fn match_wild(runs: &[Vec<Option<u16>>], text: &[u16]) -> Option<()> {
    let fits = |run: &[Option<u16>], units: &[u16]| {
        run.len() == units.len() && run.iter().zip(units).all(|(a, b)| a.is_none_or(|a| a == *b))
    };
    let [first, middle @ .., last] = runs else { return fits(runs.first()?, text).then_some(()) };
    let (head, rest) = text.split_at_checked(first.len())?;
    let (mut rest, tail) = rest.split_at(rest.len().checked_sub(last.len())?);
    if !fits(first, head) || !fits(last, tail) {
        return None;
    }
    for run in middle.iter().filter(|run| !run.is_empty()) {
        let at = rest.windows(run.len()).position(|units| fits(run, units))?;
        rest = &rest[at + run.len()..];
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_on_the_client() {
        for (pattern, fold_case, text, expected) in [
            ("a%", false, "Abc", false),
            ("a%", true, "Abc", true),
            ("a_b", false, "a\nb", true),
            ("a%b", false, "a\n\nb", true),
            ("100\\%", false, "100%", true),
            ("100\\%", false, "1000", false),
            ("é%", true, "École", true),
            ("ab%ba", false, "aba", false),
            ("%b%a%", false, "abc", false),
            ("%b%b%c", false, "abc", false),
            ("%a%b%", false, "cabc", true),
            ("a_%_a", false, "aba", false),
            ("%b_d%%f", false, "abcdef", true),
            ("%", false, "", true),
            ("", false, "a", false),
            ("_", false, "😀", false),
            ("__", false, "😀", true),
            ("\\😀%", false, "😀!", true),
        ] {
            let matches = Pattern::new(pattern, fold_case).unwrap().matches(text);
            assert_eq!(matches, expected, "{text:?} LIKE {pattern:?}");
        }
    }

    #[test]
    fn a_trailing_escape_is_refused() {
        assert_eq!(Pattern::new("a\\", false), None);
    }
}
