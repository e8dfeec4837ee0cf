//! Real traces, played by the binary against the simulated server.

use std::fs;

use crate::support::{Run, Sim, tokendyno};
use crate::{data, tokenizer_folder};

#[test]
fn a_cache_that_never_evicts_hits_within_two_points_of_the_theory() {
    let mut server = tokendyno("sim --port 0 --mode flood --cache-tokens 1000000000 --tokenizer");
    let sim = Sim::from(server.arg(tokenizer_folder("kimi-k2.5")));
    let mut files: Vec<_> =
        fs::read_dir(data("weka/sample")).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    assert_eq!(files.len(), 8);
    for file in files {
        let summary =
            Run::of(sim.run_command("--system-idle-cap 0 --seed 1 --trace").arg(&file)).summary();
        let percent = |name: &str| summary["cache"][name].as_f64().unwrap() * 100.0;
        let (observed, theory) = (percent("observed_hit_rate"), percent("theoretical_hit_rate"));
        println!("{}: {observed:.2}% observed, {theory:.2}% in theory", file.display());
        assert_eq!(summary["requests"]["failed"], 0);
        assert!((observed - theory).abs() <= 2.0);
    }
}
