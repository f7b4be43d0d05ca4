//! Counts what a reply holds before it is decoded: an empty entry takes two bytes to send, and far more to keep.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::error::Error;

/// More than fit in an object that the API server would store.
const ENTRY_LIMIT: usize = 500_000;

/// How often a protobuf field occurs. `path` has the numbers of the messages that it lies in, then its own.
pub fn occurrences(mut message: &[u8], path: &[u32]) -> Result<usize, Error> {
    let Some((&wanted, within)) = path.split_first() else { return Ok(1) };
    let mut count = 0;
    while !message.is_empty() {
        let (number, kind) = decode_key(&mut message).map_err(Error::garbled)?;
        let mut field = message;
        skip_field(kind, number, &mut message, DecodeContext::default()).map_err(Error::garbled)?;
        if number == wanted && kind == WireType::LengthDelimited {
            field = &field[..field.len() - message.len()];
            decode_varint(&mut field).map_err(Error::garbled)?;
            count += occurrences(field, within)?;
        }
    }
    Ok(count)
}

/// `lists` are the paths of the repeated fields that will be decoded.
pub fn check_protobuf(message: &[u8], lists: &[&[u32]]) -> Result<(), Error> {
    if message.len() <= 2 * ENTRY_LIMIT {
        return Ok(());
    }
    check(lists.iter().map(|path| occurrences(message, path)).sum::<Result<usize, Error>>()?)
}

/// Every entry but the first of its list follows a comma.
pub fn check_json(document: &[u8]) -> Result<(), Error> {
    check(document.iter().filter(|byte| **byte == b',').count())
}

fn check(entries: usize) -> Result<(), Error> {
    if entries > ENTRY_LIMIT {
        return Err(Error::garbled(format!("one object has more than the limit of {ENTRY_LIMIT} entries")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::api::fake::field;

    #[test]
    fn only_the_lists_that_will_be_decoded_count_toward_the_limit() {
        let status = |number, count| field(3, &field(number, &[]).repeat(count));
        assert_eq!(occurrences(&[status(4, 2), status(5, 7), status(4, 1)].concat(), &[3, 4]), Ok(3));
        assert_eq!(check_protobuf(&status(4, ENTRY_LIMIT), &[&[3, 4]]), Ok(()));
        assert_eq!(check_protobuf(&status(8, 2 * ENTRY_LIMIT), &[&[3, 4]]), Ok(()));
        assert!(check_protobuf(&status(4, ENTRY_LIMIT + 1), &[&[3, 4]]).is_err());
        assert!(check_json("{},".repeat(ENTRY_LIMIT + 1).as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded(500))]
        #[test]
        fn no_bytes_hold_more_entries_than_they_have_room_for(bytes in prop::collection::vec(0u8..40, 0..24)) {
            prop_assert!(occurrences(&bytes, &[3, 4]).unwrap_or(0) * 2 <= bytes.len());
        }
    }
}
