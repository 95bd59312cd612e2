//! A run from its settings to its files. Everything that can be refused is refused before the first step.

mod steps;

use std::path::PathBuf;

use super::classes::Classes;
use super::data::Data;
use super::examples::Examples;
use super::history::History;
use super::learner::{Course, Learner, executor};
use super::recipe::Recipe;
use super::sequence::Sequences;
use super::state::{Claim, Saved, State, sync};
use super::validation::Validation;
use super::{Event, Listener, Settings, Summary, counted, plot};
use crate::checkpoint::Family;
use crate::dataset::eval::Results;
use crate::dataset::listed;
use crate::files::{Outputs, resolved};
use crate::nets::config::Pix2Seq;
use crate::tasks::{Detect, Recipes};
use crate::{Device, Error, ModelFile, Result};

/// A fall in AP from its best that is too large to be chance on a few hundred objects.
const NOTABLE_FALL: f32 = 0.05;

struct Run<'a, 'b> {
    listener: &'a mut Listener<'b>,
    device: &'a Device,
    recipe: &'a Recipe,
    net: &'a Pix2Seq,
    /// The model before the first step, with its new classes.
    start: ModelFile,
    validation: Option<&'a Validation>,
    outputs: Outputs,
    state: State,
    learner: Learner,
    history: History,
    /// The steps that the state's file holds, if it is this run's.
    saved: Option<usize>,
    /// The steps that this call has done, and the seconds that they took.
    timed: (usize, f64),
}

pub fn run(settings: &Settings, device: &Device, listener: &mut Listener) -> Result<Summary> {
    let mut data = Data::open(settings, listener)?;
    let (outputs, [log, plot, state]) = outputs(settings, &mut data)?;
    let _claim = Claim::take(&state, &settings.output)?;
    let model = ModelFile::resolve(&settings.model, |progress| listener.tell(Event::Loading(progress)))?;
    let (net, recipes, task) = trainable(&model)?;
    let recipe = Recipe::new(settings, net, data.pictures.len())?;
    let identity = [
        ("the model", model.fingerprint()),
        ("the annotations", data.fingerprint()),
        ("`steps`", recipe.steps as u64),
        ("`batch`", recipe.batch as u64),
        ("`seed`", recipe.seed),
        ("flipping", recipe.flip.into()),
    ];
    let state = State {
        path: state,
        identity: identity.map(|(name, value)| (name.into(), value)).into(),
        rate: recipe.rate,
    };
    let saved = saved(&state, settings, &outputs)?;

    let classes = Classes::assign(&data.names, &model)?;
    describe(&data, &classes, task, listener);
    let objects = data.pictures.iter_mut().flat_map(|picture| &mut picture.objects);
    objects.for_each(|object| object.class = classes.ids[object.class as usize]);
    let start = classes.starting_model(&model, net, recipes)?;
    if let Some(validation) = &data.validation {
        let results = Results::for_model(&start, &validation.annotations).map_err(|error| match error {
            Error::Dataset(cause) => Error::Dataset(
                cause.replace("pair them with a `ClassMap`", "name them in `validate` as in the annotations"),
            ),
            other => other,
        })?;
        results.notes().iter().for_each(|note| listener.note(note));
    }

    let sequences = Sequences { vocabulary: recipes.vocabulary, task, size: net.image_size };
    let course = Course { net, length: sequences.length(), dropout: recipe.dropout };
    let mut learner = Learner::new(&executor(device, start.store())?, &*start.store(), course, recipe.batch)?;
    device.remember();
    let Recipe { steps, batch, rate, .. } = recipe;
    let turns =
        if learner.together < batch { format!(" ({} at a time)", learner.together) } else { String::new() };
    listener.note(format!(
        "{} of {}{turns} at a rate of {rate:.1e}, on {device}",
        counted(steps, "step"),
        counted(batch, "picture")
    ));
    if let Some(saved) = &saved {
        let change =
            if saved.rate == rate { String::new() } else { format!(", whose rate was {:.1e}", saved.rate) };
        listener.note(format!(
            "continuing after step {} of the run in {}{change}",
            saved.history.steps(),
            state.path.display()
        ));
    }
    let history = saved.map(|saved| saved.restore(&mut learner)).transpose()?;
    let (saved, history) = (history.as_ref().map(History::steps), history.unwrap_or_default());

    let (recipe, validation) = (&recipe, data.validation.as_ref());
    let mut run = Run {
        listener,
        device,
        recipe,
        net,
        start,
        validation,
        outputs,
        state,
        learner,
        history,
        saved,
        timed: (0, 0.0),
    };
    let outcome = run.finish(&Examples::new(&data.pictures, recipe, sequences), settings);
    // The log is of use after a failure too, but that failure is the one to report.
    let reported =
        if run.history.steps() > 0 || outcome.is_ok() { run.report([&log, &plot]) } else { Ok(()) };
    let model = outcome?.then(|| settings.output.clone());
    reported?;
    if model.is_some() && run.outputs.owns(&run.state.path) {
        std::fs::remove_file(&run.state.path).map_err(Error::io(&run.state.path))?;
    }
    let (History { losses, ap, .. }, (count, seconds)) = (run.history, run.timed);
    let step_seconds = (count > 0).then(|| seconds / count as f64);
    Ok(Summary { steps, losses, ap, step_seconds, labels: classes.labels, model, log, plot })
}

/// The policy on outputs, and the paths of the log, the plot and the state.
fn outputs(settings: &Settings, data: &mut Data) -> Result<(Outputs, [PathBuf; 3])> {
    let mut inputs = std::mem::take(&mut data.files);
    let checkpoint = settings.model.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    // An earlier output may lie in the checkpoint's folder, and is no part of the checkpoint.
    let checkpoint = checkpoint.filter(|path| !Outputs::new(false).owns(path));
    let named = [&settings.model, &settings.annotations].into_iter().chain(&settings.validate).cloned();
    inputs.extend(named.chain(checkpoint).map(|path| resolved(&path)));
    let outputs = Outputs::new(settings.overwrite).sparing(move |path| inputs.contains(path));
    let paths = ["csv", "svg", "state"].map(|extension| settings.beside(extension));
    [&settings.output, &paths[0], &paths[1]].into_iter().try_for_each(|path| outputs.check(path))?;
    Ok((outputs, paths))
}

fn trainable(model: &ModelFile) -> Result<(&Pix2Seq, &Recipes, Detect)> {
    match &model.manifest.family {
        Family::Pix2Seq(net, recipes @ Recipes { detect: Some(task), .. }) => Ok((net, recipes, *task)),
        Family::Pix2Seq(..) => {
            Err(Error::Options("only a model that detects can be trained; try resnet-640".into()))
        }
        Family::Detr(_) => {
            Err(Error::Options("only Pix2Seq models can be trained, and this is DETR; try resnet-640".into()))
        }
    }
}

/// The state to continue from. With `overwrite`, any but that of this very run is passed over.
fn saved(state: &State, settings: &Settings, outputs: &Outputs) -> Result<Option<Saved>> {
    let saved = match state.open() {
        Err(Error::Options(_)) if settings.overwrite => None,
        saved => saved?.filter(|saved| saved.rate == state.rate || !settings.overwrite),
    };
    outputs.check(&state.path).map(|()| saved)
}

fn describe(data: &Data, classes: &Classes, task: Detect, listener: &mut Listener) {
    let counts = || data.pictures.iter().map(|picture| picture.objects.len());
    let [pictures, objects] =
        [(data.pictures.len(), "picture"), (counts().sum(), "object")].map(|(n, noun)| counted(n, noun));
    let bare = Some(counts().filter(|&count| count == 0).count()).filter(|&bare| bare > 0);
    let bare = bare
        .map(|bare| format!("; the {bare} with none teach the model to find nothing"))
        .unwrap_or_default();
    listener.note(format!("training on {pictures} with {objects}{bare}"));

    let mut is_used = vec![false; data.names.len()];
    data.pictures
        .iter()
        .flat_map(|picture| &picture.objects)
        .for_each(|object| is_used[object.class as usize] = true);
    let is_new = |place: usize| classes.new.contains(&classes.ids[place]);
    let groups: [(_, &dyn Fn(usize) -> bool); 3] = [
        ("classes that the model knows", &|place| !is_new(place)),
        ("new classes", &is_new),
        ("classes with no object to learn from", &|place| !is_used[place]),
    ];
    for (title, belongs) in groups {
        let names = listed(
            (0..data.names.len()).filter(|&place| belongs(place)).map(|place| data.names[place].clone()),
        );
        if !names.is_empty() {
            listener.note(format!("{title}: {names}"));
        }
    }

    let excess: Vec<_> =
        counts().filter(|&count| count > task.objects).map(|count| count - task.objects).collect();
    if !excess.is_empty() {
        listener.note(format!(
            "the model's list holds {} objects, which leaves out {} in {}; other ones are left out each time",
            task.objects,
            excess.iter().sum::<usize>(),
            counted(excess.len(), "picture")
        ));
    }
}

impl Run<'_, '_> {
    /// Does the remaining steps and writes the model. False if the listener stopped it.
    fn finish(&mut self, examples: &Examples, settings: &Settings) -> Result<bool> {
        let outcome = self.steps(examples).and_then(|()| {
            if self.listener.wants_to_stop {
                return self.save().map(|()| false);
            }
            self.model()?.save_through(&self.outputs, &settings.output)?;
            sync(&settings.output);
            Ok(true)
        });
        match outcome {
            Ok(true) => self.tell_of_a_fall(),
            Ok(false) => {}
            Err(Error::NonFinite) => return Err(self.divergence()),
            // A device that failed may have done only part of an update.
            Err(Error::Device(_) | Error::DeviceLost(_) | Error::OutOfMemory(_)) => {}
            // The weights are sound after a bad picture or a full disk. The first failure is the one to report.
            Err(_) if self.history.steps() > 0 => {
                if self.save().is_ok() {
                    self.listener.note(format!(
                        "saved after step {}; the same command continues from there",
                        self.history.steps()
                    ));
                }
            }
            Err(_) => {}
        }
        outcome
    }

    fn divergence(&self) -> Error {
        let (steps, lower) = (self.history.steps(), self.recipe.rate / 10.0);
        if steps == 0 {
            return Error::Model(
                "the model's outputs are not finite before any training; check its weights".into(),
            );
        }
        let kept = self.saved.map(|saved| {
            let path = self.state.path.display();
            format!(", which continues after step {saved} from {path}, or with `overwrite` starts afresh")
        });
        let kept = kept.unwrap_or_default();
        Error::Training(format!(
            "the loss is not finite after step {steps}; try a lower rate, such as `rate` {lower:.0e}{kept}"
        ))
    }

    fn tell_of_a_fall(&mut self) {
        let best = self.history.ap.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1));
        let last = self.history.ap_at(self.recipe.steps).unwrap_or_default();
        if let Some((step, best)) = best.filter(|best| best.1 > last + NOTABLE_FALL) {
            self.listener.note(format!(
                "the AP was higher at step {step}, {best:.3}; try a lower `rate` or more pictures"
            ));
        }
    }

    /// Writes the log and the plot. One that the user has changed during the run is kept.
    fn report(&mut self, paths: [&PathBuf; 2]) -> Result<()> {
        for (path, text) in
            paths.into_iter().zip([self.history.to_csv(), plot::plot(&self.history, self.recipe.steps)])
        {
            if let Some(kept) = self.outputs.write_unless_edited(path, text.as_bytes())? {
                self.listener.note(kept.to_string());
            }
        }
        Ok(())
    }
}
