//! Pages, exports, costs and `compare`. The pages' controls are tested in browser/.

use std::fs;

use parquet::file::reader::SerializedFileReader;
use serde_json::{Value, json};

use crate::stand_in::{StandIn, reply};
use crate::support::{Run, Sim, assert_mentions, finish, text, tokendyno};

const HOSTILE: &str = "=1+1</script><img/src=x>&\"|[a](b)";

#[test]
fn markup_stays_text_and_no_cell_is_a_formula() {
    let server = StandIn::start(|_| {
        reply(400, &[], &json!({ "error": { "message": HOSTILE } }).to_string())
    });
    let run = Run::of(&mut tokendyno(&format!(
        "run --url {} --tokenizer builtin --no-preflight --requests 2 --model {HOSTILE}",
        server.url
    )));
    finish(tokendyno("report --csv").arg(run.path()));
    let page = text(&run.path().join("report.html"));
    assert!(
        page.contains("=1+1&#60;/script&#62;")
            && !page.contains("<img")
            && page.matches("</script>").count() == 1
    );
    let mut table = csv::Reader::from_path(run.path().join("records.csv")).unwrap();
    assert_eq!(table.records().next().unwrap().unwrap()[9], format!("'{HOSTILE}"));
    let other = Sim::start("--mode flood").run("--requests 2");
    let odd = other.path().with_file_name("<img>[a](b)");
    fs::rename(other.path(), &odd).unwrap();
    let markdown = finish(tokendyno("compare --markdown").arg(odd).arg(run.path()));
    assert_eq!(markdown.code, Some(1));
    assert_mentions(&markdown.stdout, &[r"&lt;img&gt;\[a\](b)", "B has no request that succeeded"]);
}

#[test]
fn records_are_exported_with_their_figures() {
    let run = Sim::start("--ttft 5ms --itl 1ms").run("--requests 7 --output-tokens 3");
    assert_eq!(finish(tokendyno("report --csv --parquet").arg(run.path())).code, Some(0));
    let file =
        SerializedFileReader::new(fs::File::open(run.path().join("records.parquet")).unwrap())
            .unwrap();
    let rows = Vec::from_iter(file.into_iter().map(|row| row.unwrap().to_json_value()));
    let mean = rows.iter().map(|row| row["ttft_ms"].as_f64().unwrap()).sum::<f64>() / 7.0;
    assert!((mean - run.summary()["latency_ms"]["ttft"]["mean"].as_f64().unwrap()).abs() < 1e-9);
    assert_eq!(
        json!([rows[0]["status"], rows[0]["cause"], rows[0]["output_tokens"]]),
        json!(["succeeded", null, 3])
    );
    assert_eq!(text(&run.path().join("records.csv")).lines().count(), 8);
    assert!(text(&run.path().join("charts/output-throughput.svg")).starts_with("<svg xmlns"));
}

#[test]
fn a_price_and_a_power_exporter_give_the_cost_of_a_token() {
    let page = "# TYPE DCGM_FI_DEV_POWER_USAGE gauge\nDCGM_FI_DEV_POWER_USAGE{gpu=\"0\"} 300\nDCGM_FI_DEV_POWER_USAGE{gpu=\"1\"} 400\n";
    let exporter = StandIn::start(move |_| reply(200, &[], page));
    let summary = Sim::start("--ttft 5ms --itl 1ms")
        .run(&format!(
            "--requests 4 --gpus 2 --price-per-gpu-hour 1.8 --server-metrics {}",
            exporter.url
        ))
        .summary();
    let per_second = |key: &str| {
        (summary["cost"][key].as_f64().unwrap()
            * summary["throughput"]["output_tokens_per_s"].as_f64().unwrap())
        .round()
    };
    assert_eq!(
        ["price_per_million_output_tokens", "joules_per_output_token"].map(per_second),
        [1000.0, 700.0]
    );
}

#[test]
fn compare_names_the_regression_and_where_the_time_went() {
    let measure = |server: &str, more: &str| {
        Sim::start(server).run(&format!(
            "--requests 80 --concurrency 8 --input-tokens 16 --output-tokens 5 {more}"
        ))
    };
    let (fast, slow, other) = (
        measure("--ttft 20ms --itl 2ms", ""),
        measure("--ttft 20ms --itl 40ms", ""),
        measure("--ttft 20ms --itl 2ms", "--no-ignore-eos"),
    );
    let compare = |a: &Run, b: &Run, flags: &str| {
        finish(
            tokendyno(&format!("compare {flags}"))
                .arg(a.path())
                .arg(b.path())
                .current_dir(fast.path()),
        )
    };
    let worse = compare(&fast, &slow, "--out comparison");
    assert_eq!(worse.code, Some(1), "{worse:#?}");
    assert_mentions(
        &worse.stdout,
        &["TPOT mean", "The part that grew most is decode", "target.url was"],
    );
    assert!(fast.path().join("comparison/charts/tpot-out-to-the-tail.svg").exists());
    assert_eq!(compare(&fast, &fast, "").code, Some(0));
    let comparable = |b| {
        serde_json::from_str::<Value>(&compare(&fast, b, "--json").stdout).unwrap()["comparable"]
            .clone()
    };
    assert_eq!([comparable(&slow), comparable(&other)], [true, false]);
}

#[test]
fn sweeps_are_compared_point_by_point_over_their_repeats() {
    let sweep = |server: &str| {
        let sim = Sim::start(server);
        Run::of(&mut tokendyno(&format!(
            "sweep --url {} --concurrency 4,8 --repeats 3 --requests 8 --input-tokens 16 --output-tokens 1",
            sim.url
        )))
    };
    let (fast, slow) = (sweep("--ttft 1ms"), sweep("--ttft 300ms"));
    let printed = finish(tokendyno("compare").arg(fast.path()).arg(slow.path()));
    assert_mentions(&printed.stdout, &["Point       in16_out1_c8\n", "Regression."]);
    assert_eq!(
        finish(tokendyno("report").arg(slow.path())).stdout.trim(),
        slow.printed.stdout.replace("\n\n", "\n").trim()
    );
    assert_mentions(&text(&slow.path().join("report.html")), &["Over repeats"]);
}
