//! Values as bytes: exactly, or as keys that sort and are equal as SQL says.

use num_bigint::BigInt;

use super::{Datum, Numeric, Raise, Tuple, json};

/// Bytes that compare as the value does among others of its type. No key is a prefix of another.
pub fn sort_key(datum: &Datum) -> Vec<u8> {
    let mut key = Vec::new();
    push_sort_key(&mut key, datum);
    key
}

pub fn push_sort_key(key: &mut Vec<u8>, datum: &Datum) {
    key.push(u8::from(!datum.is_null()));
    match datum {
        Datum::Null | Datum::Raised(_) => {}
        Datum::Bool(flag) => key.push(u8::from(*flag)),
        Datum::Int(integer) => key.extend((integer ^ i64::MIN).to_be_bytes()),
        Datum::Instant(us) => key.extend((us ^ i128::MIN).to_be_bytes()),
        Datum::Float(bits) => {
            // Adding zero turns -0 into 0.
            let number = f64::from_bits(*bits) + 0.0;
            let bits = if number.is_nan() { f64::NAN } else { number }.to_bits();
            key.extend(if number < 0.0 { !bits } else { bits | 1 << 63 }.to_be_bytes());
        }
        Datum::Numeric(numeric) => push_numeric(key, numeric),
        Datum::Text(text) => push_text(key, text),
        Datum::Char(text) => push_text(key, text.trim_end_matches(' ')),
        Datum::Jsonb(text) => push_text(key, &json::canonical(text)),
    }
}

/// Reverses the order of keys.
pub fn invert(key: &mut [u8]) {
    key.iter_mut().for_each(|byte| *byte = !*byte);
}

/// Postgres's text never holds a zero byte.
fn push_text(key: &mut Vec<u8>, text: &str) {
    key.extend(text.as_bytes());
    key.push(0);
}

fn push_numeric(key: &mut Vec<u8>, numeric: &Numeric) {
    let sign = numeric.signum();
    key.push(if sign.is_nan() { 5 } else { (sign.clamp(-2.0, 2.0) + 2.0) as u8 });
    if let Some((digits, whole)) = numeric.scientific().filter(|_| sign != 0.0) {
        let start = key.len();
        key.extend((whole as i32 ^ i32::MIN).to_be_bytes());
        push_text(key, &digits);
        if sign < 0.0 {
            invert(&mut key[start..]);
        }
    }
}

/// Appends values so that [`decode`] gives them back.
pub fn encode(out: &mut Vec<u8>, tuple: &[Datum]) {
    for datum in tuple {
        match datum {
            Datum::Null => out.push(0),
            Datum::Bool(flag) => out.extend([1, u8::from(*flag)]),
            Datum::Int(integer) => push_tagged(out, 2, (*integer).into()),
            Datum::Float(bits) => push_tagged(out, 3, (*bits).into()),
            Datum::Instant(us) => push_tagged(out, 4, *us),
            Datum::Text(text) => push_bytes(out, 5, text.as_bytes()),
            Datum::Char(text) => push_bytes(out, 6, text.as_bytes()),
            Datum::Jsonb(text) => push_bytes(out, 7, text.as_bytes()),
            Datum::Raised(raise) => out.extend([8, *raise as u8]),
            Datum::Numeric(Numeric::NegativeInfinity) => out.push(9),
            Datum::Numeric(Numeric::Infinity) => out.push(10),
            Datum::Numeric(Numeric::NaN) => out.push(11),
            Datum::Numeric(Numeric::Finite { units, scale }) => {
                push_bytes(out, 12, &units.to_signed_bytes_le());
                push_integer(out, (*scale).into());
            }
        }
    }
}

/// `None` if the bytes are damaged.
pub fn decode(mut bytes: &[u8]) -> Option<Tuple> {
    let (input, mut tuple) = (&mut bytes, Vec::new());
    while let Some(&tag) = input.split_off_first() {
        tuple.push(match tag {
            0 => Datum::Null,
            1 => Datum::Bool(*input.split_off_first()? != 0),
            2 => Datum::Int(take_integer(input)? as i64),
            3 => Datum::Float(take_integer(input)? as u64),
            4 => Datum::Instant(take_integer(input)?),
            5 => Datum::Text(take_text(input)?.into()),
            6 => Datum::Char(take_text(input)?.into()),
            7 => Datum::Jsonb(take_text(input)?.into()),
            8 => Datum::Raised(*Raise::ALL.get(usize::from(*input.split_off_first()?))?),
            9 => Datum::Numeric(Numeric::NegativeInfinity),
            10 => Datum::Numeric(Numeric::Infinity),
            11 => Datum::Numeric(Numeric::NaN),
            12 => {
                let units = BigInt::from_signed_bytes_le(take_bytes(input)?);
                Datum::Numeric(Numeric::Finite { units, scale: take_integer(input)? as u32 })
            }
            _ => return None,
        });
    }
    Some(tuple)
}

fn push_tagged(out: &mut Vec<u8>, tag: u8, integer: i128) {
    out.push(tag);
    push_integer(out, integer);
}

fn push_bytes(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    push_tagged(out, tag, bytes.len() as i128);
    out.extend(bytes);
}

/// Writes a zigzag varint, so that small numbers of either sign are short.
fn push_integer(out: &mut Vec<u8>, integer: i128) {
    let mut rest = ((integer << 1) ^ (integer >> 127)).cast_unsigned();
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn take_integer(input: &mut &[u8]) -> Option<i128> {
    let length = input.iter().position(|&byte| byte < 0x80)? + 1;
    let bytes = input.split_off(..length)?.iter().rev();
    let zigzag = bytes.fold(0_u128, |sum, byte| sum << 7 | u128::from(byte & 0x7f));
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_integer(input)?).ok()?;
    input.split_off(..length)
}

fn take_text<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(take_bytes(input)?).ok()
}
