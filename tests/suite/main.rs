//! The tests of the command and the public API, in one binary, since linking wgpu takes longer than most of them.
//! Tests of the internals are beside their code.

mod attention;
mod cases;
mod cli;
mod convert;
mod detr;
mod download;
mod drawing;
mod drivers;
mod eval;
mod faults;
mod library;
mod live;
mod outputs;
mod overwriting;
mod pictures;
mod pipeline;
mod prompts;
mod resuming;
mod shapes;
mod stored;
mod support;
mod tiles;
mod training;
mod video;
mod video_datasets;
mod yolo;
