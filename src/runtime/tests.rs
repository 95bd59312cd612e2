mod kernels;
mod sampling;

use pollster::block_on;

use super::*;

#[test]
fn a_crowd_of_callers_leaves_two_idle_sessions() {
    let file = crate::ModelFile::shapes();
    let engine = Engine::new(Executor::cpu(file.store(), false), file.manifest.family.architecture());
    let lease = |_| block_on(engine.session(Shape { batch: 1, size: [128; 2] }, Choices::default())).unwrap();
    drop([0; 5].map(lease));
    assert_eq!(engine.idle().len(), 2);
}
