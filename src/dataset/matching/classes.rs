//! Classes match by name, ignoring case and outer spaces. Ids count only where one side has no name.

use std::collections::{HashMap, HashSet};

use super::listed;
use crate::dataset::collection::{Class, id_text};
use crate::error::ensure;
use crate::{Error, Result};

/// Pairs of a dataset's name for a class and the model's, where they differ. Either can be in several pairs.
pub type ClassMap = [(String, String)];

fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// A dataset's classes, ready to be paired with a model's. Those that go by one name count as the first of them.
#[derive(Clone)]
pub struct Categories {
    pub all: Vec<Class>,
    /// For each, the place of the one that it counts as.
    pub merged: Vec<usize>,
    by_name: HashMap<String, usize>,
    map: Vec<(String, String)>,
}

impl Categories {
    pub fn new(all: Vec<Class>, map: &ClassMap) -> Result<Self> {
        let map: Vec<_> = map.iter().map(|(own, theirs)| (folded(own), folded(theirs))).collect();
        let titles: Vec<_> = all.iter().map(|class| folded(&class.title())).collect();
        if let Some((unknown, _)) = map.iter().find(|(own, _)| !titles.contains(own)) {
            let known = listed(all.iter().map(Class::title));
            return Err(Error::Dataset(format!(
                "there is no category {unknown:?} to map; there are {known}"
            )));
        }
        let (mut by_name, mut merged) = (HashMap::new(), vec![]);
        for (place, title) in titles.iter().enumerate() {
            let mut names: Vec<_> = map.iter().filter(|pair| pair.0 == *title).map(|pair| &pair.1).collect();
            if names.is_empty() {
                names.push(title);
            }
            let firsts: HashSet<usize> =
                names.iter().filter_map(|&name| by_name.get(name).copied()).collect();
            let first = firsts.iter().copied().min().unwrap_or(place);
            if firsts.len() > 1 {
                merged
                    .iter_mut()
                    .chain(by_name.values_mut())
                    .filter(|to| firsts.contains(to))
                    .for_each(|to| *to = first);
            }
            by_name.extend(names.into_iter().map(|name| (name.clone(), first)));
            merged.push(first);
        }
        Ok(Self { all, merged, by_name, map })
    }

    /// With the names of all that count as it.
    pub fn title(&self, place: usize) -> String {
        let mut seen = HashSet::new();
        let titles = self
            .all
            .iter()
            .zip(&self.merged)
            .filter(|(_, first)| **first == place)
            .map(|pair| pair.0.title());
        titles.filter(|title| seen.insert(folded(title))).collect::<Vec<_>>().join(" + ")
    }

    pub fn by_id(&self) -> HashMap<String, usize> {
        self.all.iter().enumerate().map(|(place, class)| (id_text(&class.id), place)).collect()
    }

    /// The category that each of a model's classes counts as. `are_all` says that the model has no others.
    pub fn pair(&self, classes: &[Class], are_all: bool) -> Result<Vec<Option<usize>>> {
        let titles: Vec<_> = classes.iter().map(|class| folded(&class.title())).collect();
        if let Some((_, unknown)) = self.map.iter().find(|(_, theirs)| are_all && !titles.contains(theirs)) {
            let known = listed(classes.iter().map(Class::title));
            return Err(Error::Dataset(format!(
                "there is no class {unknown:?} to map to; there are {known}"
            )));
        }
        let is_mapped = |title: &String| self.map.iter().any(|pair| pair.1 == *title);
        let is_named = |(class, title): &(&Class, &String)| class.name.is_some() || is_mapped(title);
        let named = classes.iter().zip(&titles).filter(is_named);
        let taken: HashSet<_> = named.filter_map(|(_, title)| self.by_name.get(title)).collect();
        let by_id = self.by_id();
        let pair = |both @ (class, title): (&Class, &String)| {
            let namesake = self.by_name.get(title).copied();
            let same_id = by_id.get(&id_text(&class.id)).copied().filter(|&place| {
                (class.name.is_none() || self.all[place].name.is_none())
                    && !taken.contains(&self.merged[place])
            });
            let same_id = same_id.map(|place| self.merged[place]);
            let is_clear = is_named(&both) || namesake.zip(same_id).is_none_or(|(a, b)| a == b);
            ensure!(
                is_clear,
                Dataset,
                "class {title} is one category's id and another's name; map the categories"
            );
            Ok(namesake.or(same_id))
        };
        classes.iter().zip(&titles).map(pair).collect()
    }

    /// The titles of the `used` categories that are in no pair. It refuses if all are.
    pub fn unpaired(
        &self,
        used: impl Iterator<Item = usize>,
        classes: &[Class],
        pairs: &[Option<usize>],
    ) -> Result<Option<String>> {
        let used: std::collections::BTreeSet<_> = used.map(|place| self.merged[place]).collect();
        let unpaired: Vec<_> = used.iter().filter(|&&place| !pairs.contains(&Some(place))).collect();
        let (count, titles) = (unpaired.len(), listed(unpaired.into_iter().map(|&place| self.title(place))));
        ensure!(
            count < used.len() || used.is_empty() || classes.is_empty(),
            Dataset,
            "none of the categories ({titles}) matches a class ({}); pair them with a `ClassMap`",
            listed(classes.iter().map(Class::title))
        );
        Ok((count > 0).then_some(titles))
    }
}
