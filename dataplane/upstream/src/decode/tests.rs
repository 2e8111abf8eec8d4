use tokio_postgres::types::Type;

use super::*;

fn builtin(ty: Type) -> PgType {
    PgType::builtin(ty.oid()).unwrap()
}

#[test]
fn text_that_postgres_never_prints_is_an_error_that_does_not_repeat_it() {
    let integers = builtin(Type::INT4).array();
    for (ty, texts) in [
        (builtin(Type::BOOL), &["", "true"][..]),
        (builtin(Type::INT8), &["1.5", "9223372036854775808"]),
        (builtin(Type::DATE), &["31/12/2024", "2024-13-01", "2024-01-01 x", "12345678-01-01"]),
        (builtin(Type::TIME), &["1:00:00", "01:00", "01:00:00.", "01:00:00.1234567"]),
        (builtin(Type::JSON), &["", "{", "[1,]", "1]", "{}{}", "nan"]),
        (integers, &["", "1", "{", "{1", "{1,}", "{,1}", "{1}}", "{1},{2}", "{\"1}", "{x}", "[1]"]),
        (builtin(Type::JSON).array(), &[r#"{"1],[2"}"#]),
    ] {
        for text in texts {
            assert_eq!(Converter::default().convert(ty, text), Err(ValueError(ty.describe())));
        }
    }
}

#[test]
fn raw_text_tells_apart_keys_that_convert_alike() {
    let (mut first, mut second) = (Converter::default(), Converter::default());
    let (a, b) = ("0.10000000000000000001", "0.10000000000000000002");
    for ty in [builtin(Type::NUMERIC), PgType::RAW] {
        assert_eq!(first.convert(ty, a) != second.convert(ty, b), ty.is_exact());
    }
}

#[test]
fn copy_rows_split_on_tabs_and_lose_their_escapes() {
    let mut splitter = CopySplitter::default();
    let row = splitter.split(b"a\t\\N\t\\\\N\t\t\\b\\f\\n\\r\\t\\v\\\\\t\\\\.\n").unwrap();
    let expected =
        [Some("a"), None, Some("\\N"), Some(""), Some("\x08\x0c\n\r\t\x0b\\"), Some("\\.")];
    assert_eq!(row.iter().collect::<Vec<_>>(), expected);
    for bad in [&b""[..], b"a", b"a\nb\n", b"a\\\n", b"a\\\tb\n", b"\\x41\n", b"\xff\n"] {
        assert!(splitter.split(bad).is_err(), "{bad:?}");
    }
}
