//! Templates render as Jinja does under transformers, and within bounds.

use serde_json::{Value, json};
use tokendyno_tokenizer::{Chat, ChatTemplate, Tokenizer};

fn render(source: &str, value: Value) -> Result<String, String> {
    let chat = Chat { kwargs: [("x".into(), value)].into_iter().collect(), ..Chat::default() };
    let template = ChatTemplate::new(source).map_err(|error| error.to_string())?;
    Tokenizer::from_words([]).render_chat(&chat, Some(&template)).map_err(|error| error.to_string())
}

#[test]
fn values_are_spelled_as_in_python() {
    let nested = json!({ "z": [1.0, 1e-7, 1e16, null, true], "a": { "é<": "it's\n😀" }, "e": [] });
    for (source, expected) in [
        (
            "x | tojson",
            r#"{"z": [1.0, 1e-07, 1e+16, null, true], "a": {"é<": "it's\n😀"}, "e": []}"#,
        ),
        ("x", r#"{'z': [1.0, 1e-07, 1e+16, None, True], 'a': {'é<': "it's\n😀"}, 'e': []}"#),
        (
            "x.a | tojson(ensure_ascii=true, separators=(',', ':'))",
            r#"{"\u00e9<":"it's\n\ud83d\ude00"}"#,
        ),
        (
            "{'b': x.e, 'a': [1]} | tojson(indent=1, sort_keys=true)",
            "{\n \"a\": [\n  1\n ],\n \"b\": []\n}",
        ),
        ("x.z[1] | string ~ (1,) ~ missing", "1e-07(1,)"),
        (
            "[none is iterable, 'a' is sequence, x is sequence, 1 is sequence]",
            "[False, True, True, False]",
        ),
        ("' \u{1f}a ' | trim ~ 'b\u{1c}'.strip()", "ab"),
    ] {
        assert_eq!(render(&format!("{{{{ {source} }}}}"), nested.clone()).as_deref(), Ok(expected));
    }
}

#[test]
fn generation_tags_and_our_own_checks_are_transparent() {
    let bound = "  {% set a = '%}' -%} \n {%- for b in a\n%}\n{{ b }}{% endfor %}{% with c = not x +%}\n{{ c }}{% endwith %}";
    assert_eq!(render(bound, 1.into()).unwrap(), "%}\nFalse");
    let source = "a\n  {% generation %}\n{{ x }} {%- endgeneration -%} b";
    assert_eq!(render(source, 1.into()).unwrap(), "a\n1b");
}

#[test]
fn a_template_can_refuse_but_cannot_run_away_or_read_files() {
    const LOOP: &str =
        "{% set ns = namespace(v='ab') %}{% for i in range(99999) %}{% for j in range(99999) %}";

    let repeated = |body| format!("{LOOP}{body}{{% endfor %}}{{% endfor %}}");
    for (source, message) in [
        ("\n{{ raise_exception('no ' ~ x) }}".into(), "line 2: it says: no 1"),
        (repeated(""), "far more work"),
        (repeated("{% set ns.v = ns.v ~ ns.v %}"), "too large"),
        (repeated("{% set ns.v = [[[[[[[[ns.v]]]]]]]] %}"), "too deep"),
        (repeated("{{ 'a' * 1000 }}"), "far more text"),
        (
            repeated("{% set ns.v = [ns.v, ns.v] %}{{ '' if j < 60 else ns.v | tojson }}"),
            "too large",
        ),
        ("{% set ns = namespace() %}{% set ns.v = ns %}{{ ns }}".into(), "too deep"),
        ("{% set ns = namespace() %}{% set ns.v = ns %}{{ ns ~ '' }}".into(), "line 1"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(), "recursion"),
        (format!("{{{{ {}1 }}}}", "(".repeat(900)), "recursion"),
        ("{% macro f(a) %}{{ f([a, a, a]) }}{% endmacro %}{{ f(1) }}".into(), "too large"),
        (format!("{{{{ x{} }}}}", ".a".repeat(100_000)), "far more involved"),
        (format!("{{{{ x{} }}}}", ".a".repeat(490)), "undefined"),
        ("{% if x %}".to_owned() + &"{% elif x %}".repeat(50_000), "far more involved"),
        ("{% include 'Cargo.toml' %}".into(), "not found"),
        (" ".repeat(2 << 20), "over 1 MiB"),
    ] {
        let error = render(&source, 1.into()).unwrap_err();
        assert!(error.contains(message), "{source:.200}: {error}");
    }
}

#[test]
fn a_list_escapes_what_python_does_not_print() {
    assert_eq!(render("{{ x }}", json!(["a\u{a0}b\u{200b} é"])).unwrap(), r"['a\xa0b\u200b é']");
}
