//! Reading every closed window once, in the order of writing, across restarts.
//!
//! A place is a head's number and a time within that head, so no jump of the clock can hide a
//! window or repeat one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::folder::HeadName;
use super::part::Part;
use super::{Snapshot, Store};
use crate::{Budget, Profile, ProfileType, QueryError, Selection, Source, WINDOW_NANOS};

const ALL_PIECES: u32 = u32::MAX;

/// The closed windows of a store at one moment. Holding it keeps their memory and files.
pub struct Closed {
    parts: Vec<Part>,
    /// Of all that were closed since the store was opened, held or not.
    samples: u64,
}

/// One window, or the roll-up that has replaced some.
pub struct Batch {
    /// Of its head. With the type and the range, it tells this batch from all others of a store.
    pub number: u64,
    pub range: Range<i64>,
    /// Its duration is the time observed. It is the same whenever this batch is read.
    pub profile: Profile,
    /// What [`Cursor::note`] was last told of this batch.
    pub pieces_done: u32,
}

/// The batch of one type that was last worked on.
#[derive(Clone, Debug)]
struct Place {
    number: u64,
    range: Range<i64>,
    pieces_done: u32,
}

pub struct Cursor {
    /// `None` if the history does not outlive the process either.
    path: Option<PathBuf>,
    places: BTreeMap<ProfileType, Place>,
    /// What earlier runs left, until that has been counted.
    inherited: Option<Vec<Part>>,
    inherited_samples: u64,
    /// Those of the finished batches, and those that were found to be missing.
    settled_samples: u64,
    is_failing: bool,
}

impl Store {
    /// Resumes the cursor called `name`, or starts it after all that is held. Call this before the
    /// first [`Self::append`].
    pub fn cursor(&mut self, name: &str) -> Cursor {
        let path = (self.folder.as_ref()).map(|folder| folder.path.join(format!("{name}.cursor")));
        let parts = self.parts();
        let places = match path.as_deref().map(|path| (path, load(path))) {
            Some((_, Ok(places))) => places,
            Some((path, Err(error))) if error.kind() != ErrorKind::NotFound => {
                let path = path.display();
                log::error!("cannot read {path}: {error}. All that is held will be read again");
                BTreeMap::new()
            }
            _ => parts.iter().map(Place::after).collect(),
        };
        // Its head may have been lost or deleted, and must not give its number to another.
        let numbers = places.values().map(|place| place.number.saturating_add(1));
        self.next_number = numbers.fold(self.next_number, u64::max);
        let mut cursor = Cursor {
            path,
            places,
            inherited: Some(parts),
            inherited_samples: 0,
            settled_samples: 0,
            is_failing: false,
        };
        cursor.save(true);
        cursor
    }

    pub fn closed(&self) -> Closed {
        let open = self.heads.iter().filter_map(|g| g.head.open.as_ref());
        let open = open.flat_map(|(_, rows)| rows.iter().map(|row| row.weight().count));
        Closed {
            parts: self.parts(),
            samples: self.appended_samples.saturating_sub(open.sum()),
        }
    }
}

impl Place {
    fn after(part: &Part) -> (ProfileType, Self) {
        let place = Self {
            number: part.name().number,
            range: part.range(),
            pieces_done: ALL_PIECES,
        };
        (part.profile_type().clone(), place)
    }

    /// From when on `part` is unread. `None` if none of it is.
    fn unread(place: Option<&Self>, part: &Part) -> Option<i64> {
        let (number, range) = (part.name().number, part.range());
        let start = match place {
            Some(place) if place.number > number => return None,
            Some(place) if place.number == number => match place.pieces_done {
                ALL_PIECES => place.range.end,
                _ => place.range.start,
            },
            _ => range.start,
        };
        (start < range.end && !part.is_damaged()).then_some(start)
    }

    fn is_at(&self, number: u64, range: &Range<i64>) -> bool {
        (self.number, &self.range) == (number, range)
    }
}

impl Cursor {
    /// The oldest batch that is not finished.
    pub fn next(&mut self, closed: &Closed) -> Result<Option<Batch>, QueryError> {
        self.count_inherited()?;
        let mut firsts = BTreeMap::new();
        for part in &closed.parts {
            if !firsts.contains_key(part.profile_type())
                && let Some(range) = self.first_unread(part)?
            {
                firsts.insert(part.profile_type(), (part, range));
            }
        }
        let Some((part, range)) = firsts.into_values().min_by_key(|(_, range)| range.start) else {
            return Ok(None);
        };
        let (source, selection) = select(part, range.clone());
        let mut profile = Profile::default();
        let coverage = source.samples(&selection, &Budget::default(), &mut |found| {
            profile = found.clone();
            Ok(())
        })?;
        let number = part.name().number;
        let place = self.places.get(part.profile_type());
        let place = place.filter(|place| place.is_at(number, &range));
        Ok(Some(Batch {
            number,
            profile: Profile {
                profile_type: part.profile_type().clone(),
                start_unix_nanos: range.start,
                duration_nanos: coverage.observed_nanos,
                period_nanos: coverage.period_nanos,
                lost: coverage.lost,
                ..profile
            },
            range,
            pieces_done: place.map_or(0, |place| place.pieces_done),
        }))
    }

    /// A roll-up of which a part has been read is passed over, or that part would count twice.
    fn first_unread(&self, part: &Part) -> io::Result<Option<Range<i64>>> {
        let place = self.places.get(part.profile_type());
        let Some(start) = Place::unread(place, part) else {
            return Ok(None);
        };
        let slots = match part.plan(&(start..part.closed_until()), Some(WINDOW_NANOS)) {
            Err(error) if part.blame(&error) => return Ok(None),
            slots => slots?,
        };
        let number = part.name().number;
        let mut ranges = slots.iter().map(|slot| slot.row.start..slot.row.end);
        Ok(
            ranges.find(|range| match place.filter(|place| place.number == number) {
                Some(place) if place.is_at(number, range) => place.pieces_done != ALL_PIECES,
                Some(place) => range.start >= place.range.end,
                None => true,
            }),
        )
    }

    fn count_inherited(&mut self) -> Result<(), QueryError> {
        let mut samples = 0;
        for part in self.inherited.iter().flatten() {
            if let Some(start) = Place::unread(self.places.get(part.profile_type()), part) {
                let (source, selection) = select(part, start..part.range().end);
                let coverage = source.totals(&selection, None, &Budget::default(), &mut |_| Ok(()));
                samples += coverage?.total.count;
            }
        }
        self.inherited = None;
        self.inherited_samples += samples;
        Ok(())
    }

    /// Remembers progress within a batch that its reader splits into pieces.
    pub fn note(&mut self, batch: &Batch, pieces_done: u32) {
        let place = Place {
            number: batch.number,
            range: batch.range.clone(),
            pieces_done,
        };
        self.places
            .insert(batch.profile.profile_type.clone(), place);
        self.save(false);
    }

    pub fn finish(&mut self, batch: &Batch) {
        self.settled_samples += batch.profile.total().count;
        self.note(batch, ALL_PIECES);
    }

    /// The samples that retention, a roll-up or damage has kept from this cursor since the last
    /// call. Call it when [`Self::next`] has found nothing in `closed`.
    pub fn take_missed(&mut self, closed: &Closed) -> u64 {
        let missed = (self.inherited_samples + closed.samples).saturating_sub(self.settled_samples);
        self.settled_samples += missed;
        missed
    }

    /// In place and without a sync, like the journal: that works on a full disk, and spares flash.
    fn save(&mut self, may_shrink: bool) {
        let Some(path) = &self.path else { return };
        let lines = self.places.iter().map(|(profile_type, place)| {
            let head = HeadName {
                number: place.number,
                profile_type: profile_type.clone(),
            };
            // Of one width, so that no line is shorter than the one that it overwrites.
            let Range { start, end } = place.range;
            format!("{head} {start:20} {end:20} {:10}\n", place.pieces_done)
        });
        let text: String = lines.collect();
        let file = (File::options().write(true).create(true).truncate(false))
            .mode(0o600)
            .open(path);
        let saved = file.and_then(|file| {
            file.write_all_at(text.as_bytes(), 0)?;
            match may_shrink {
                true => file.set_len(text.len() as u64),
                false => Ok(()),
            }
        });
        if let (Err(error), false) = (&saved, self.is_failing) {
            let path = path.display();
            log::error!(
                "cannot write {path}: {error}. After a restart, its reader may repeat itself"
            );
        }
        self.is_failing = saved.is_err();
    }
}

fn select(part: &Part, range: Range<i64>) -> (Snapshot, Selection) {
    let selection = Selection {
        profile_type: part.profile_type().name().to_owned(),
        range,
        ..Selection::default()
    };
    (Snapshot::new(vec![part.clone()]), selection)
}

fn load(path: &Path) -> io::Result<BTreeMap<ProfileType, Place>> {
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let head = HeadName::parse(words.next()?)?;
        let place = Place {
            number: head.number,
            range: words.next()?.parse().ok()?..words.next()?.parse().ok()?,
            pieces_done: words.next()?.parse().ok()?,
        };
        Some((head.profile_type, place))
    };
    let places: Option<_> = fs::read_to_string(path)?.lines().map(parse).collect();
    places.ok_or_else(|| io::Error::other("it is damaged"))
}
