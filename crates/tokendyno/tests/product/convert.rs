//! `tokenizer encode` and `tokenizer decode`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::model;
use crate::support::{Running, assert_mentions, feed, finish, parse_lines, tokendyno};

fn command(folder: &TempDir, words: &str) -> Command {
    let mut command = tokendyno(&format!("tokenizer {words} --tokenizer"));
    command.arg(folder.path());
    command
}

#[test]
fn bos_comes_only_on_request_and_text_comes_back_byte_for_byte() {
    let folder = model::folder();
    let printed = |words, input: &str| feed(&mut command(&folder, words), input).stdout;
    assert_eq!(printed("encode ab<u>", ""), "[256,258]\n");
    assert_eq!(printed("encode ab --add-special-tokens", ""), "[257,256]\n");
    assert_eq!(printed("encode --count", "ab\n"), "2\n");
    assert_eq!(printed("decode", &printed("encode", " é\r\n")), " é\r\n");
    assert_eq!(printed("decode 257, 258 256 --skip-special-tokens", ""), "<u>ab");
    assert_mentions(&finish(&mut command(&folder, "decode 1 260")).stderr, &["id 260, at index 1"]);
}

#[test]
fn each_line_gets_its_ids_or_its_error() {
    let folder = model::folder();
    let input = "\u{feff}{\"text\":\"ab\",\"id\":1}\r\n\r\nnot json\n{\"messages\":[{\"content\":\"c\"}]}\n{}\n\
        {\"messages\":[{\"role\":\"user\",\"content\":\"c\"}],\"tools\":null,\"kwargs\":{\"add_generation_prompt\":true}}";
    let printed = feed(&mut command(&folder, "encode --jsonl --add-special-tokens"), input);
    let lines = parse_lines(&printed.stdout);
    assert_eq!((printed.code, lines.len()), (Some(1), 5));
    assert_eq!(
        [&lines[0], &lines[4]],
        [&json!({ "ids": [257, 256] }), &json!({ "ids": [257, 258, 99, 259] })]
    );
    for (line, part) in
        lines[1..4].iter().zip(["input line 3", "messages[0] has no role", "give either"])
    {
        assert_mentions(line["error"].as_str().unwrap(), &[part]);
    }
    let decoded = feed(&mut command(&folder, "decode --jsonl"), "{\"ids\":[256]}\n");
    assert_eq!((decoded.code, decoded.stdout.as_str()), (Some(0), "{\"text\":\"ab\"}\n"));
}

#[test]
fn a_line_is_answered_before_the_next_is_sent() {
    let folder = model::folder();
    let mut command = command(&folder, "encode --jsonl");
    let mut process =
        Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    process.0.stdin.as_mut().unwrap().write_all(b"{\"text\":\"ab\"}\n").unwrap();
    let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next();
    assert_eq!(line.unwrap().unwrap(), "{\"ids\":[256]}");
}

#[test]
fn another_template_can_be_given_and_its_clock_fixed() {
    let folder = model::folder();
    let template = folder.path().join("own.jinja");
    let render = |source: &str, epoch| {
        fs::write(&template, source).unwrap();
        let mut command = command(&folder, "encode --jsonl --rendered");
        feed(
            command.arg("--chat-template").arg(&template).env("SOURCE_DATE_EPOCH", epoch),
            "{\"messages\":[]}",
        )
    };
    let dated = "\u{feff}{{ strftime_now('%d %b %Y') }}\r\n.\r\n";
    assert_eq!(parse_lines(&render(dated, "1768435200").stdout)[0]["rendered"], "15 Jan 2026\n.");
    assert_mentions(&render(dated, "today").stdout, &["SOURCE_DATE_EPOCH"]);
    let broken = render("\n{% if %}", "0");
    assert_eq!(broken.code, Some(2));
    assert_mentions(&broken.stderr, &["own.jinja", "line 2"]);
}
