use std::path::Path;
use std::sync::Arc;

use replay_storage::behaviour::Suite;
use replay_storage::model::Reference;
use replay_storage::settings::{Node, Setting};
use replay_storage::{Pipeline, Registry, Storage};

fn open(layers: &str, path: &Path) -> Arc<dyn Storage> {
    let yaml = format!("{{cls: pipeline, steps: [{layers} {{cls: folder, path: {path:?}}}]}}");
    let section = Setting::new("storage", Node::parse(&yaml).unwrap());
    Pipeline::read(section, &replay_example::register(Registry::new())).unwrap().open().unwrap()
}

async fn passes_the_suite(layers: &str) {
    let root = tempfile::tempdir().unwrap();
    let is_stored = |edge: &Reference| root.path().join(format!("references/{} {}", edge.source, edge.target)).exists();
    Suite::new(open(layers, root.path()))
        .reopening(|| open("", root.path()))
        .reading_edges(|edges| edges.iter().copied().filter(is_stored).collect())
        .run()
        .await;
}

#[tokio::test]
async fn the_backend_passes_the_suite() {
    passes_the_suite("").await;
}

#[tokio::test]
async fn the_layer_passes_the_suite() {
    passes_the_suite("{cls: deny_origins, prefixes: ['https://private.example/']},").await;
}
