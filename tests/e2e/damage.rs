//! A damaged log still gives its history, and a new log can be built from that.

use std::{fs, path::Path};

use crate::rig::{OLD_API, Rig, command, finish};

fn flip_every_copy_of(seq: usize, log: &Path) {
    let (path, start) = (log.join("sled/db"), format!(r#"{{"seq":{seq},"#));
    let mut bytes = fs::read(&path).unwrap();
    let places = Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(start.as_bytes())));
    // A digit of the year, so that it is still a record, but a changed one.
    places.iter().for_each(|at| bytes[at + start.len() + 11] ^= 1);
    fs::write(path, bytes).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn export_history_and_verify_give_every_record_before_the_damage() {
    let rig = Rig::light(&format!("{OLD_API}, workers: 0")).await;
    rig.once().await.exits(0);
    // Opening it again makes sled write its snapshot.
    rig.order("pause").await;
    let export = rig.cli("export --log log").await.exits(0).stdout;
    let lines: Vec<&str> = export.lines().collect();
    let all = lines.len();
    let shell = async |script: &str| finish(command("sh", rig.dir.path(), "-c").arg(script)).await.exits(0);
    rig.write("whole", &export);
    for (damage, source, readable) in [
        ("rm copy/anchor", "--log copy", all),
        ("rm copy/format", "--log copy", all),
        ("echo x > copy/anchor", "--log copy", all),
        ("truncate -s 20 copy/sled/snap.*", "--log copy", all),
        ("flip", "--log copy", all - 21),
        ("head -c -30 whole > cut", "--file cut", all - 1),
        ("gzip < whole | head -c -4 > cut", "--file cut", all),
    ] {
        shell("rm -rf copy new-log && cp -a log copy").await;
        match damage {
            "flip" => flip_every_copy_of(all - 20, &rig.path("copy")),
            script => _ = shell(script).await,
        }
        let advice = [&readable.to_string(), "driftlog restore --file saved.jsonl"];
        let exported = rig.cli(&format!("export {source}")).await.exits(1).says(&advice);
        assert_eq!(Vec::from_iter(exported.stdout.lines()), lines[..readable], "{damage}");
        let history = rig.cli(&format!("history {source} -o json")).await.exits(1).says(&advice).json();
        assert_eq!(history.as_array().unwrap().last().unwrap()["seq"], readable, "{damage}");
        assert_eq!(rig.cli(&format!("verify {source} -o json")).await.exits(1).json()["readable"], readable);
        rig.write("saved.jsonl", &exported.stdout);
        rig.cli("restore --file saved.jsonl --log new-log").await.exits(0);
    }
}
