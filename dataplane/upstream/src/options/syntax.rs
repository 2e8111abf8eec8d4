//! From pasted text to libpq's keywords and values.

use percent_encoding::percent_decode_str;

use super::ParseError;

/// Leaves room for a provider's whole bundle of authorities, inline.
pub const MAX_LENGTH: usize = 512 * 1024;

pub type Pairs = Vec<(String, String)>;

pub fn split(pasted: &str) -> Result<Pairs, ParseError> {
    if pasted.len() > MAX_LENGTH {
        return Err(ParseError::TooLong);
    }
    let text = unwrap(pasted)?;
    let pairs = match after_scheme(text) {
        Some(rest) => split_url(rest)?,
        None => split_keywords(text)?,
    };
    if pairs.iter().any(|(_, value)| value.contains('\0')) {
        return Err(ParseError::Invalid { name: "every value", expected: "free of zero bytes" });
    }
    Ok(pairs)
}

/// Removes the command, variable name and quotes that are copied along with a string.
fn unwrap(pasted: &str) -> Result<&str, ParseError> {
    let mut text = pasted.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    for word in ["$", "export", "psql", "-d"] {
        if let Some(rest) = text.strip_prefix(word).filter(|r| r.starts_with(char::is_whitespace)) {
            text = rest.trim_start();
        }
    }
    if let Some((name, value)) = text.split_once(['=', ':']) {
        let (name, value) = (name.trim_end(), value.trim_start());
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase());
        if is_word && (is_variable || after_scheme(value.trim_start_matches(['"', '\''])).is_some())
        {
            text = value;
        }
    }
    for (open, close) in [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')] {
        if let Some(rest) = text.strip_prefix(open) {
            return match rest.trim_end_matches([';', ',']).strip_suffix(close) {
                Some(inner) => Ok(inner.trim()),
                None if rest.contains(close) => Err(ParseError::Whitespace),
                None => Err(ParseError::UnclosedQuote),
            };
        }
    }
    Ok(text)
}

/// Also takes JDBC's prefix and SQLAlchemy's `+driver`.
fn after_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once("://")?;
    let scheme = scheme.to_ascii_lowercase();
    let name = scheme.trim_start_matches("jdbc:").split('+').next()?;
    matches!(name, "postgres" | "postgresql").then_some(rest)
}

fn split_url(text: &str) -> Result<Pairs, ParseError> {
    if text.contains(char::is_whitespace) {
        return Err(ParseError::Whitespace);
    }
    let (credentials, rest) = text.split_once('@').unwrap_or(("", text));
    // A wrong guess at where the password ends would send a part of it out as a host name.
    let could_be_a_query = credentials.split_once('?').is_some_and(|(_, tail)| tail.contains('='));
    if rest.contains('@') || credentials.contains('/') || could_be_a_query {
        return Err(ParseError::Ambiguous);
    }
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    if authority.contains('#') {
        return Err(ParseError::Ambiguous);
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split_host).unzip();

    let mut pairs = Pairs::new();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    for (name, value) in [("host", &*hosts), ("port", &ports), ("user", user), ("dbname", database)]
    {
        pairs.push((name.to_owned(), decode(value)?));
    }
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        // A string copied from a page's source has `&amp;`.
        let parameter = parameter.trim_start_matches("amp;");
        let (name, value) = parameter.split_once('=').ok_or(ParseError::Invalid {
            name: "each parameter",
            expected: "name=value, with any & in the value percent-encoded as %26",
        })?;
        pairs.push((decode(name)?, decode(value)?));
    }
    // Last, because the names that follow a password are never shown.
    if !pairs.iter().any(|(name, _)| name == "password") {
        pairs.push(("password".to_owned(), decode(password)?));
    }
    Ok(pairs)
}

fn split_host(text: &str) -> (&str, &str) {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    match bracketed {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

fn decode(text: &str) -> Result<String, ParseError> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err(ParseError::Ambiguous);
    }
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| ParseError::Ambiguous)?.into_owned())
}

fn split_keywords(mut text: &str) -> Result<Pairs, ParseError> {
    let mut pairs = Pairs::new();
    loop {
        let (name, rest) = text.split_once('=').ok_or(ParseError::Unrecognised)?;
        let name = name.trim();
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') {
            return Err(ParseError::Unrecognised);
        }
        let rest = rest.trim_start();
        let quoted = rest.strip_prefix('\'');
        let mut characters = quoted.unwrap_or(rest).chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                None if quoted.is_some() => return Err(ParseError::UnclosedQuote),
                None => break,
                Some('\'') if quoted.is_some() => break,
                Some(space) if quoted.is_none() && space.is_ascii_whitespace() => break,
                Some('\\') => value.extend(characters.next()),
                Some(character) => value.push(character),
            }
        }
        pairs.push((name.to_owned(), value));
        text = characters.as_str().trim_start();
        if text.is_empty() {
            return Ok(pairs);
        }
    }
}
