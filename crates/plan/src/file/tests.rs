use serde_json::json;

use super::*;
use crate::Plan;

fn read(text: &str) -> Result<Plan, String> {
    Document::parse(Path::new("p.yaml"), text)
        .and_then(|file| file.versioned()?.typed())
        .map_err(|error| error.0)
}

#[test]
fn a_wrong_name_gets_its_line_and_the_nearest_right_one() {
    for (text, said) in [
        (
            "seed: 1\n# stop: no\nstop:\n  duraton: 5",
            "line 4 (stop.duraton): there is no key \"duraton\"; did you mean duration?",
        ),
        (
            "workload:\r\n  kind: synthetic\r\n  input-tokens: 5",
            "line 3 (workload.input-tokens): there is no key \"input-tokens\"; did you mean input_tokens?",
        ),
        (
            "\npacing: {kind: closedloop}",
            "line 2 (pacing.kind): there is no value \"closedloop\"; did you mean closed_loop?",
        ),
        ("pacing: {kind: rate, per_second: 1, burst: 2}", "did you mean burstiness?"),
        (
            "workload:\n kind: synthetic\n turns: 0",
            "line 3 (workload.turns): invalid value: integer 0, expected a whole number from 1",
        ),
        ("format_version: 2", "this tokendyno reads 1"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn what_is_left_out_has_its_default() {
    let plan = read("seed: 3\nstop: {duration: 2m}").unwrap();
    let stop = crate::Stop { duration: Some(crate::Seconds::whole(120)), ..Default::default() };
    assert_eq!(plan, Plan { seed: 3, stop, ..Plan::default() });
}

#[test]
fn aliases_and_nesting_cannot_run_away() {
    let levels =
        (1..30).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1));
    for text in [format!("k0: &k0 [1]\n{}", levels.collect::<String>()), "[".repeat(100_000)] {
        assert!(Document::parse(Path::new("p.yaml"), &text).is_err());
    }
}

fn saved(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn words_and_names_stay_as_written_and_numbers_stay_numbers() {
    let words = [
        "1.10",
        "007",
        "0x10",
        "1234e5",
        "12e999",
        "12345678901234567890123",
        "True",
        "+4",
        "4",
        "0.9",
        "null",
        "~",
    ];
    for word in words {
        let text = format!(
            "# é\nserver:\n  command: [a, &word {word}]\n  args:\n    - *word\n  env: {{<<: {{A: {word}}}, B: }}\n\
             variants:\n  model: [{word}]\n  env: {{{word}: {{args: [{word}], reset_cache: true}}}}\n\
             plan: {{seed: 0x10, target: {{models: [{word}], extra_body: {{model: 1.10}}}}}}"
        );
        let expected = json!({
            "server": { "command": ["a", word], "args": [word], "env": { "A": word, "B": "" } },
            "variants": { "model": [word], "env": { word: { "args": [word], "reset_cache": true } } },
            "plan": { "seed": 16, "target": { "models": [word], "extra_body": { "model": 1.1 } } },
        });
        assert_eq!(Document::parse(Path::new("s.yaml"), &text).unwrap().value, expected);
    }
    assert_eq!(read("tokenizer: 1.10").unwrap().tokenizer, "1.10");
}

#[test]
fn a_gates_names_stay_as_written() {
    let file = saved(
        "a: &a {model: 3.10, url: ~}\n<<: *a\nname: True\nbenchmarks: {1.1: {thinking: True}, 1.10: {}}",
    );
    let gate = Document::read_as_python_does(file.path()).unwrap().value;
    assert_eq!(json!([gate["model"], gate["url"], gate["name"]]), json!(["3.10", null, "True"]));
    assert_eq!(gate["benchmarks"], json!({ "1.1": { "thinking": true }, "1.10": {} }));
}

#[test]
fn a_fault_of_syntax_names_its_line_cause_and_remedy() {
    for (text, said) in [
        ("seed: 1\nseed: 2", "line 2: the key \"seed\" is given twice; remove one"),
        (
            "seed: 1\n---\nseed: 2",
            "a second document is here, and the file can hold only one; remove",
        ),
        ("seed:\u{a0}1\nstop: {}", "line 1: it has a no-break space (U+00A0)"),
        ("stop:\n  requests:\u{a0}1", "line 2: it has a no-break space"),
        ("stop:\n\u{a0}\u{a0}requests: 1", "line 2: it has a no-break space"),
        ("target: {extra_body: {top_k:\u{a0}1}}", "line 1: it has a no-break space"),
        ("stop:\n\trequests: 1", "line 2: the line is indented with a tab"),
        ("tokenizer: a: b", "line 1: no key can end at the colon in column 13"),
        ("\nseed: 12345678901234567890123", "line 2: 12345678901234567890123 is out of range"),
        ("```yaml\nseed: 1\n```", "line 1: this is a Markdown fence"),
        ("workload:\n  kind:", "it is empty, expected the name of a kind"),
        ("target: {route: 5}", "put quotes around it"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_values_and_lines() {
    let clean = "seed: 1\nstop:\n  requests: 2\ntokenizer: 1.10\n";
    let marked = format!("\u{feff}{clean}");
    for bytes in [
        marked.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let file = Document::read(saved(bytes).path()).unwrap();
        assert_eq!(
            file.value,
            json!({ "seed": 1, "stop": { "requests": 2 }, "tokenizer": "1.10" })
        );
        assert!(file.fault(&["stop", "requests"], "").0.contains("line 3"));
    }
}
