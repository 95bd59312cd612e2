mod examples;
mod gradients;
mod memory;
mod sequences;

use crate::ModelFile;
use crate::checkpoint::Family;
use crate::nets::config::Pix2Seq;

fn net(file: &ModelFile) -> &Pix2Seq {
    let Family::Pix2Seq(net, _) = &file.manifest.family else { panic!("not Pix2Seq") };
    net
}
