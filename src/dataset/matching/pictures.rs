//! A file name fits the picture whose path ends most like it, since it may start with another machine's folders.

use std::cmp::Reverse;
use std::collections::HashMap;

/// What was found for a name.
#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    /// The place of its picture.
    One(usize),
    Nothing,
    /// Why no choice can be made, and the pictures that it concerns.
    Unclear(String, Vec<usize>),
}

/// With forward slashes, and no `.` or empty parts.
fn normal(name: &str) -> String {
    name.split(['/', '\\']).filter(|part| !["", "."].contains(part)).collect::<Vec<_>>().join("/")
}

/// From the whole path down to the file's own name.
fn endings(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |rest| Some(rest.split_once('/')?.1))
}

/// The folders that all the paths start with, up to and including a slash.
fn shared_start(paths: &[String]) -> &str {
    let Some(first) = paths.first() else { return "" };
    let ends = first.rmatch_indices('/').map(|(at, _)| &first[..=at]);
    ends.into_iter().find(|start| paths.iter().all(|path| path.starts_with(start))).unwrap_or("")
}

/// A picture that a name has taken, and what came before the ending that they share.
struct Claim<'a> {
    name: &'a str,
    strength: (usize, bool),
    starts: [&'a str; 2],
}

/// Finds each name's picture. Names that differ never get the same one.
pub fn pair_pictures<'a>(
    names: impl Iterator<Item = &'a str>,
    pictures: impl Iterator<Item = impl AsRef<str>>,
) -> Vec<Fit> {
    let names: Vec<_> = names.map(normal).collect();
    let pictures: Vec<_> = pictures.map(|picture| normal(picture.as_ref())).collect();
    let (root, mut by_ending) = (shared_start(&pictures), HashMap::<_, Vec<_>>::new());
    for (place, picture) in pictures.iter().enumerate() {
        endings(picture).for_each(|ending| by_ending.entry(ending).or_default().push(place));
    }
    let exact: HashMap<_, _> =
        pictures.iter().enumerate().map(|(place, path)| (&path[root.len()..], [place])).collect();

    // The best fits choose first: the longest endings, and of those a whole path from the pictures' own folder.
    // That folder may be only a part of what the names count from, so it cannot outrank a longer ending.
    let candidates = |(place, name): (usize, &'_ String)| {
        let ending = endings(name).find(|ending| by_ending.contains_key(ending))?;
        let exact = exact.get(name.as_str()).map(|only| &only[..]);
        Some((
            (endings(ending).count(), exact.is_some()),
            place,
            ending.len(),
            exact.unwrap_or(&by_ending[ending]),
        ))
    };
    // A name that is repeated is fitted once, in its first place.
    let firsts: HashMap<_, _> = names.iter().enumerate().rev().map(|(place, name)| (name, place)).collect();
    let distinct = names.iter().enumerate().filter(|(place, name)| firsts[name] == *place);
    let mut order: Vec<_> = distinct.filter_map(candidates).collect();
    order.sort_by_key(|&(strength, ..)| Reverse(strength));

    let (mut fits, mut claims) = (vec![Fit::Nothing; names.len()], HashMap::<usize, (usize, Claim)>::new());
    let mut pools = HashMap::<_, Vec<usize>>::new();
    for (strength, place, shared, candidates) in order {
        let name = names[place].as_str();
        let starts = |picture: usize| [name, &pictures[picture]].map(|path| &path[..path.len() - shared]);
        // Every folder may have an `image.png`, so those that are taken are passed over only once.
        let pool = pools
            .entry((&name[name.len() - shared..], strength))
            .or_insert_with(|| candidates.iter().rev().copied().collect());
        let free: Vec<_> = std::iter::from_fn(|| pool.pop())
            .filter(|picture| !claims.contains_key(picture))
            .take(2)
            .collect();
        pool.extend(free.iter().rev());
        // A candidate that another name has taken. It matters only when at most one is free, and then one of the
        // first two is taken.
        let rival = candidates.iter().take(2).find_map(|picture| Some((*picture, claims.get(picture)?)));
        fits[place] = match (&free[..], rival) {
            (&[first, second], _) => {
                let why = format!("{name} could be {} or {}", pictures[first], pictures[second]);
                Fit::Unclear(why, free)
            }
            // If another name took a namesake, the one left is accepted only if its folder corresponds to this name's
            // folder as the other pair's folders do.
            (&[only], rival) if rival.is_none_or(|(_, (_, claim))| claim.starts == starts(only)) => {
                claims.insert(only, (place, Claim { name, strength, starts: starts(only) }));
                Fit::One(only)
            }
            ([], Some((picture, (other, claim)))) if claim.strength == strength => {
                let why = format!("{} could be {} or {name}", pictures[picture], claim.name);
                fits[*other] = Fit::Unclear(why, vec![picture]);
                fits[*other].clone()
            }
            _ => Fit::Nothing,
        };
    }
    names.iter().map(|name| fits[firsts[name]].clone()).collect()
}
