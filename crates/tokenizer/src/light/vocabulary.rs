//! A vocabulary in three allocations. One for each token would take five times the memory.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// No real vocabulary comes near it, and the list of places grows to the largest id.
const MAX_IDS: u32 = 1 << 22;

/// The tokens by their ids.
#[derive(Default)]
pub(super) struct Spellings {
    pub text: String,
    /// It is empty for an id that has no token.
    places: Vec<Range<u32>>,
}

impl Spellings {
    /// Makes the text from `start` on the token `id`. Fails for an empty token, or an odd id.
    pub fn assign(&mut self, start: usize, id: u32) -> Option<()> {
        (id < MAX_IDS && start < self.text.len() && self.get(id).is_none()).then_some(())?;
        self.places.resize(self.places.len().max(id as usize + 1), 0..0);
        self.places[id as usize] = start as u32..self.text.len() as u32;
        Some(())
    }

    fn get(&self, id: u32) -> Option<&str> {
        let place = self.places.get(id as usize).filter(|place| !place.is_empty())?;
        Some(&self.text[place.start as usize..place.end as usize])
    }
}

#[derive(Default)]
pub(crate) struct Vocabulary {
    spellings: Spellings,
    ids: HashTable<u32>,
}

impl Vocabulary {
    /// Absent if two tokens are spelled alike.
    pub(super) fn of(spellings: Spellings) -> Option<Self> {
        let count = spellings.places.len();
        let mut ids = HashTable::with_capacity(count);
        let hash_of = |id: &u32| hash(spellings.get(*id).unwrap_or_default());
        for (id, token) in (0..count as u32).filter_map(|id| Some((id, spellings.get(id)?))) {
            let is_alike = |other: &u32| spellings.get(*other) == Some(token);
            let entry = ids.entry(hash(token), is_alike, hash_of);
            (*entry.or_insert(id).get() == id).then_some(())?;
        }
        Some(Self { spellings, ids })
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.ids.find(hash(token), |&id| self.token(id) == Some(token)).copied()
    }

    pub fn token(&self, id: u32) -> Option<&str> {
        self.spellings.get(id)
    }
}

fn hash(token: &str) -> u64 {
    FxBuildHasher.hash_one(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vocabulary(entries: &[(&str, u32)]) -> Option<Vocabulary> {
        let mut spellings = Spellings::default();
        for (token, id) in entries {
            let start = spellings.text.len();
            spellings.text += token;
            spellings.assign(start, *id)?;
        }
        Vocabulary::of(spellings)
    }

    #[test]
    fn ids_may_come_in_any_order_and_leave_gaps() {
        let found = vocabulary(&[("é", 3), ("ab", 0)]).unwrap();
        assert_eq!([0, 1, 3, 4].map(|id| found.token(id)), [Some("ab"), None, Some("é"), None]);
        assert_eq!(
            ["é", "ab", "a", ""].map(|token| found.id(token)),
            [Some(3), Some(0), None, None]
        );
        assert_eq!(found.len(), 2);
    }

    #[test]
    fn what_is_unusual_is_left_to_the_full_loader() {
        for second in [("a", 1), ("b", 0), ("", 1), ("b", u32::MAX)] {
            assert!(vocabulary(&[("a", 0), second]).is_none(), "{second:?}");
        }
    }
}
