//! What later turns hold, whatever the replies before them were.

use serde_json::{Value, json};

use super::rows::run_rows;
use super::{bodies, column};
use crate::support::{Run, Sim};

/// Replies of reasoning only, of a tool call only, and failures.
const SERVERS: [&str; 3] = ["--reasoning-tokens 500", "--tool-calls", "--fault 500"];

/// Of the last request, each of which must have a text.
fn last_messages(run: &Run) -> Vec<Value> {
    let messages = bodies(run).pop().unwrap()["messages"].as_array().unwrap().clone();
    assert!(messages.iter().all(|message| !message["content"].as_str().unwrap().trim().is_empty()));
    messages
}

fn roles(run: &Run) -> Vec<Value> {
    last_messages(run).iter().map(|message| message["role"].clone()).collect()
}

#[test]
fn a_chat_alternates_and_keeps_its_length_whatever_the_replies_were() {
    for server in SERVERS {
        let run = Sim::start(&format!("--mode flood {server}")).run(
            "--no-preflight --input-tokens 32 --output-tokens 200 --turns 3 --requests 3 --save-requests",
        );
        assert_eq!(roles(&run), ["user", "assistant", "user", "assistant", "user"], "{server}");
        let inputs = column(&run, "/request/input_tokens");
        match server {
            // A call's name and brackets add to its tokens.
            "--tool-calls" => assert!(inputs[1].as_u64() >= Some(264), "{inputs:?}"),
            _ => assert_eq!(inputs, [32, 264, 496], "{server}"),
        }
    }
}

#[test]
fn a_traces_sessions_alternate_whatever_the_replies_were() {
    let turn = json!({ "session_id": "s", "input_length": 8, "output_length": 8 });
    let verbatim = json!({ "session_id": "s", "messages": [{ "role": "user", "content": "a" }], "output_length": 8 });
    let request = |t, tokens, ids: &[u32]| json!({ "type": "n", "t": t, "model": "m", "in": tokens, "out": 8, "hash_ids": ids });
    let weka = json!({
        "id": "t", "block_size": 4, "hash_id_scope": "local",
        "requests": [request(0, 8, &[1, 2]), request(0, 24, &[1, 2, 3, 4, 5, 6])],
    });
    for server in SERVERS {
        let sim = Sim::start(&format!("--mode flood {server}"));
        let run = run_rows(
            &sim.url,
            "--model sim --trace",
            &[turn.clone(), verbatim.clone(), turn.clone()],
        );
        assert_eq!(roles(&run), ["user", "assistant", "user"], "{server}");

        let run = run_rows(
            &sim.url,
            "--model sim --live-replies --save-replies --trace",
            std::slice::from_ref(&weka),
        );
        assert_eq!(roles(&run), ["user", "assistant", "user"], "{server}");
        let reply = &column(&run, "/reply/text")[0];
        if let Some(text) = reply.get("reasoning").or(reply.get("tool_calls")) {
            assert_eq!(last_messages(&run)[1]["content"], *text);
        }
    }
}
