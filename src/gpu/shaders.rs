//! Turns a kernel's description into WGSL.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};

use super::launch::Kernel;
use crate::checkpoint::checksum;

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
    "common/matmul_input",
    "common/matmul_tiles",
    "common/prelude",
    "common/projection",
    "common/rows",
    "common/sequence",
    "common/softmax",
    "common/stream",
    "common/tally",
    "common/team",
];

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    let syntax = SyntaxConfig::builder().line_statement_prefix("#").keep_trailing_newline(true).build();
    templates.set_syntax(syntax.expect("the syntax is fixed"));
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, source) in SOURCES {
        templates.add_template(name, source).unwrap_or_else(|error| panic!("{error:#}"));
    }
    templates
});

impl Kernel {
    pub fn wgsl(&self) -> String {
        let render = |name: &str| {
            let rendered = TEMPLATES.get_template(name).and_then(|template| template.render(Serde(self)));
            rendered.unwrap_or_else(|error| panic!("{error:#}"))
        };
        render("common/prelude.wgsl") + &render(&format!("{}.wgsl", self.shader))
    }
}

/// Changes with the shaders, so that what was measured or checked with others is not reused.
pub fn shaders_checksum() -> u32 {
    checksum(SOURCES.iter().map(|(_, source)| *source).collect::<String>().as_bytes())
}
