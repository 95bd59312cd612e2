//! Turns a kernel's description into WGSL.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value, merge_maps};
use minijinja::{Environment, UndefinedBehavior};

use super::launch::Kernel;
use crate::checksum::checksum;

macro_rules! sources {
    ($($name:literal),* $(,)?) => {
        [$((concat!($name, ".wgsl"), include_str!(concat!("../../shaders/", $name, ".wgsl")))),*]
    };
}

const SOURCES: &[(&str, &str)] = &sources![
    "add_rows",
    "attend",
    "attention",
    "attention_cooperative",
    "embed",
    "layer_norm",
    "matmul",
    "matmul_cooperative",
    "max_pool",
    "mlp",
    "project",
    "remember",
    "sample",
    "common/activation",
    "common/attend_keys",
    "common/attention_tiles",
    "common/cache",
    "common/fragments",
    "common/half",
    "common/hash",
    "common/last_projection",
    "common/matmul_input",
    "common/matmul_tiles",
    "common/norm",
    "common/prelude",
    "common/projection",
    "common/rows",
    "common/sequence",
    "common/shared_projection",
    "common/shuffle",
    "common/softmax",
    "common/stream",
    "common/tally",
    "common/team",
];

#[cfg(feature = "train")]
const TRAINING_SOURCES: &[(&str, &str)] = &sources![
    "training/adam_w",
    "training/attention_gradient",
    "training/cross_entropy",
    "training/dropout",
    "training/gelu",
    "training/lookup",
    "training/lookup_gradient",
    "training/norm_gradient",
    "training/patches",
    "training/sum_items",
    "training/trim_rows",
    "training/common/octets",
    "training/common/operands",
    "training/common/positions",
];
#[cfg(not(feature = "train"))]
const TRAINING_SOURCES: &[(&str, &str)] = &[];

/// Starts the comment that is added to each line of rendered WGSL, which names the line's template and line number.
const ORIGIN: &str = " //@ shaders/";

static TEMPLATES: LazyLock<Environment> =
    LazyLock::new(|| templates(SOURCES.iter().chain(TRAINING_SOURCES).copied()));

fn templates<'a>(sources: impl Iterator<Item = (&'static str, &'a str)>) -> Environment<'static> {
    let mut templates = Environment::new();
    let syntax = SyntaxConfig::builder().line_statement_prefix("#").keep_trailing_newline(true).build();
    templates.set_syntax(syntax.expect("the syntax is fixed"));
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, source) in sources {
        let mark = |(line, number): (&str, usize)| match line.trim_start().chars().next() {
            None | Some('#') => format!("{line}\n"),
            Some(_) => format!("{line}{ORIGIN}{name}:{number}\n"),
        };
        let marked: String = source.lines().zip(1..).map(mark).collect();
        templates.add_template_owned(name, marked).unwrap_or_else(|error| panic!("{error:#}"));
    }
    templates
}

impl Kernel {
    pub fn wgsl(&self) -> String {
        self.render(&TEMPLATES)
    }

    fn render(&self, templates: &Environment) -> String {
        let defines = self.defines.iter().map(|define| Value::from(Serde(define)));
        let context = merge_maps(defines.chain([Value::from(Serde(self))]).collect::<Vec<_>>());
        let render = |name: &str| {
            let rendered = templates.get_template(name).and_then(|template| template.render(context.clone()));
            rendered.unwrap_or_else(|error| panic!("{error:#}"))
        };
        render("common/prelude.wgsl") + &render(&format!("{}.wgsl", self.shader))
    }
}

/// The template and line that a line of rendered WGSL came from. Lines count from 1.
pub fn origin(wgsl: &str, line: u32) -> Option<String> {
    let (_, place) = wgsl.lines().nth(line as usize - 1)?.split_once(ORIGIN)?;
    Some(format!("shaders/{place}"))
}

/// A checksum of every template of inference. It is part of the cache's keys, so that driver checks and tuning are redone when a
/// shader changes.
pub fn shaders_checksum() -> u32 {
    checksum(SOURCES.iter().map(|(_, source)| *source).collect::<String>().as_bytes())
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use pollster::block_on;

    use super::*;
    use crate::gpu::launch::Launch;
    use crate::gpu::{self, Gpu};
    use crate::graph::sequence::{Cursor, MAX_WINDOW, NO_TOKEN, NON_FINITE, Record, Sampler};

    fn source(name: &str) -> &'static str {
        SOURCES.iter().find(|source| source.0 == name).unwrap().1
    }

    #[test]
    fn a_typo_is_traced_to_its_template_and_line() {
        let (name, word) = ("common/half.wgsl", "unpack2x16float(words.z)");
        let line = 1 + source(name).lines().position(|line| line.contains(word)).unwrap();
        let broken = source(name).replace(word, "unpack2x16float(wrods.z)");
        let templates = templates(
            SOURCES.iter().copied().chain([(name, &*broken), ("empty.wgsl", "fn run(group: u32) {}")]),
        );

        let adapter = block_on(gpu::adapters()).remove(0);
        let gpu =
            Gpu::new(&adapter, block_on(adapter.request_device(&Default::default())).unwrap(), None).unwrap();
        let kernel = Launch::new("empty", 1, 1).kernel;
        let compiled = gpu.pipelines.compile(&gpu, &kernel, kernel.render(&templates));
        let message = block_on(compiled).err().unwrap().to_string();
        assert!(
            message.starts_with(&format!("the empty kernel does not compile, at shaders/{name}:{line}")),
            "{message}"
        );
        assert!(message.contains("wrods") && message.contains("^^^^^"), "{message}");
    }

    #[test]
    fn shared_structs_and_constants_are_the_same_in_rust() {
        macro_rules! layout {
            ($name:ident: $($field:ident),*) => {
                (stringify!($name), size_of::<$name>(), vec![$((stringify!($field), offset_of!($name, $field))),*])
            };
        }
        let module = naga::front::wgsl::parse_str(source("common/sequence.wgsl")).unwrap();
        let structs = module.types.iter().filter_map(|(_, ty)| {
            let naga::TypeInner::Struct { members, span } = &ty.inner else { return None };
            let fields =
                members.iter().map(|member| (member.name.as_deref().unwrap(), member.offset as usize));
            Some((ty.name.as_deref().unwrap(), *span as usize, fields.collect::<Vec<_>>()))
        });
        let expected = [
            layout!(Record: token, reported, probability, class_token, class_probability, settled_in),
            layout!(Cursor: position, last, prompt_length, sample, passes, period),
            layout!(Sampler: temperature, top_p, top_k, seed, class_start, class_end, banned),
        ];
        assert_eq!(structs.collect::<Vec<_>>(), expected);

        let constants = [
            format!("const NO_TOKEN = {NO_TOKEN:#x}u;"),
            format!("const NON_FINITE = {NON_FINITE:?};"),
            format!("const MAX_WINDOW = {MAX_WINDOW}u;"),
        ];
        assert!(constants.iter().all(|line| source("common/sequence.wgsl").contains(line)));
    }
}
