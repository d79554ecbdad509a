//! `weir usage` on a snapshot.

use crate::*;

fn snapshot() -> String {
    let usage: Value = serde_json::from_str(include_str!("../formats/usage-v1.json")).unwrap();
    let fields = json!({"kind": "WeirSnapshot", "version": 1, "time": usage["until"], "schedulerNames": ["weir"], "memory": {}, "history": {}, "usage": usage, "items": [{"kind": "Namespace", "metadata": {"name": "etl"}}]});
    fields.to_string()
}

/// Programs parse this output: its fields must stay as they are.
#[test]
fn it_adds_up_the_days_by_any_key() {
    let report = ask(&["usage"], snapshot());
    let research = json!({
        "queue": "research", "hours": {"cpu": 20.0, "memory": 2.0, "nvidia.com/gpu": 9.0},
        "podsStarted": 3, "meanWait": 40, "longestWait": 60, "podsPreempted": 1,
    });
    assert_eq!((&report["since"], &report["items"][0]), (&json!("2026-12-22"), &research));
    let names =
        |flags: &[&str], key| each(&ask(&[&["usage"], flags].concat(), snapshot())["items"], key);
    assert_eq!(names(&["--by", "value"], "value"), json!(["u1", "u2", ""]));
    assert_eq!(
        names(&["--by", "namespace", "--since", "2026-12-29"], "namespace"),
        json!(["speech", "etl"])
    );
    assert_eq!(
        names(&["--by", "namespace", "--since", "1h"], "namespace"),
        json!(["speech", "etl"])
    );
    assert_eq!(names(&["--by", "day,queue", "-n", "vision"], "day"), json!(["2026-12-28"]));
    assert!(error(&["usage", "-f", "-"], NODE).contains("the files have no usage"));
    assert!(!weir(&["usage", "-f", "-", "--since", "lately"], snapshot()).0);
}

#[test]
fn the_table_is_the_one_in_the_manual() {
    let (_, table, notes) = weir(&["usage", "-f", "-", "--by", "queue,value"], snapshot());
    assert!(
        include_str!("../../../docs/usage.md").contains(&(notes.clone() + &table)),
        "{notes}{table}"
    );
}

#[test]
fn in_csv_a_name_is_neither_a_formula_nor_a_number() {
    let odd = snapshot().replace("u1", r#"=cmd|\"a,b\""#).replace("u2", "007");
    let (_, csv, _) = weir(&["usage", "-f", "-", "--by", "value", "-o", "csv"], odd);
    let expected = [
        "value,nvidia.com/gpu hours,cpu hours,memory GiB-hours,pods started,mean wait seconds,longest wait seconds,pods preempted",
        r#""'=cmd|""a,b""",8.0000,20.0000,2.0000,2,45,60,1"#,
        "'007,1.0000,0.0000,0.0000,1,30,30,0",
        ",0.0000,0.5000,0.0000,0,,,0",
    ];
    assert!(csv.lines().eq(expected), "{csv}");
}
