//! Text that passes through tokendyno stays the text that it was.

use std::fs;

use tempfile::TempDir;

use crate::profile::server;
use crate::support::{Run, assert_mentions, finish, text, tokendyno};

const QUICK: &str = "--no-preflight --model m --tokenizer builtin --input-tokens 8 --requests 1";

#[test]
fn a_sweeps_server_gets_each_word_as_written() {
    let folder = TempDir::new().unwrap();
    let words = ["1.10", "007", "0x10", "1234e5", "12345678901234567890123", "True", "null", "~"];
    let file = format!(
        "server:\n  command: [/bin/sh, -c, 'echo $REVISION \"$@\"', sh, \"{{port}}\", {}]\n  args: [\"{{tag}}\"]\n  env: {{REVISION: 2.10}}\n\
         variants: {{tag: [3.10]}}",
        words.join(", ")
    );
    fs::write(folder.path().join("sweep.yaml"), file).unwrap();
    finish(tokendyno(&format!("sweep sweep.yaml --out out {QUICK}")).current_dir(&folder));
    let log = text(&folder.path().join("out/servers/tag-3.10.log"));
    assert_mentions(&log, &["2.10 ", &format!(" {} 3.10\n", words.join(" "))]);
}

#[test]
fn a_servers_control_characters_reach_no_csv_file() {
    let server = server(|_| Some((500, "\x1b[31mred\x1b]0;title\x07")));
    let run = Run::of(&mut tokendyno(&format!("run --url {} {QUICK}", server.url)));
    finish(tokendyno("report --csv").arg(run.path()));
    let sweep = Run::of(&mut tokendyno(&format!("sweep --url {} {QUICK}", server.url)));
    for path in [run.path().join("records.csv"), sweep.path().join("sweep_summary.csv")] {
        let table = text(&path);
        assert_mentions(&table, &[r"\u{1b}[31mred"]);
        assert!(!table.contains(['\x1b', '\x07']));
    }
}
