//! `cargo xtask fabtests`: libfabric's own tests, from a copy that the user has built.
//!
//! The cases are those of the quick set of its `runfabtests.sh`, judged by the same rules. That script
//! is only read, since running it kills every process whose name starts with `fi_`.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::Stage;
use super::lan::Lan;
use super::running::{Running, serve};
use super::suite::LINKS;
use crate::tools;

const HOME: &str = "127.0.0.1";
const ENOSYS: i32 = 38;
const ENODATA: i32 = 61;

#[derive(clap::Args)]
pub struct Options {
    /// Where fabtests is installed: the --prefix that it was configured with
    #[arg(value_name = "DIR")]
    prefix: PathBuf,
    /// Run only the cases that contain this, such as "ubertest"
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// Run with only this value of FI_BAREWIRE_SHM [default: each]
    #[arg(long, value_parser = LINKS)]
    shm: Option<String>,
    /// Stop a case after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    deadline: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Alone,
    /// It passes by finding no provider.
    Refused,
    Pair,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Passed,
    Unsupported,
    Failed,
}

const LISTS: [(&str, Shape); 4] = [
    ("unit_tests", Shape::Alone),
    ("neg_unit_tests", Shape::Refused),
    ("functional_tests", Shape::Pair),
    ("short_tests", Shape::Pair),
];

fn cases<'a>(script: &'a str, list: &str) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    let (body, _) = script.split_once(&format!("\n{list}=("))?.1.split_once("\n)")?;
    Some(body.split('"').skip(1).step_by(2))
}

fn judge(shape: Shape, statuses: &[Option<i32>]) -> Verdict {
    let all = |status| statuses.iter().all(|&it| it == Some(status));
    match shape {
        Shape::Refused if all(ENODATA) => Verdict::Passed,
        Shape::Refused => Verdict::Failed,
        _ if all(0) => Verdict::Passed,
        _ if all(ENODATA) || all(ENOSYS) => Verdict::Unsupported,
        _ => Verdict::Failed,
    }
}

struct Runner<'a> {
    sh: &'a Shell,
    stage: &'a Stage,
    bin: &'a Path,
    link: &'a str,
    deadline: u32,
}

impl Runner<'_> {
    /// Runs a program, or a server and then its client, on a host of their own.
    fn run(&self, shape: Shape, lines: &[String]) -> Result<(Verdict, String)> {
        let command = |line: &String| {
            let mut words = line.split(' ');
            let mut command =
                self.stage.command(self.bin.join(words.next().unwrap_or("")), self.deadline);
            command.args(words).env("FI_BAREWIRE_SHM", self.link).env("FI_PROVIDER", "barewire");
            command
        };
        let lan = Lan::new(self.sh, 1)?;
        let _inside = lan.enter()?;
        let (last, first) = lines.split_last().context("no program")?;
        let server = first.first().map(|line| serve(&mut command(line))).transpose()?;
        // Some servers have a second socket to open.
        server.as_ref().inspect(|_| sleep(Duration::from_millis(100)));
        let mut endings = vec![Running::start(&mut command(last))?.finish()?];
        if let Some(mut server) = server {
            if endings[0].0 != Some(0) {
                sleep(Duration::from_millis(500));
                server.stop();
            }
            endings.push(server.finish()?);
        }
        let (statuses, texts): (Vec<_>, Vec<_>) = endings.into_iter().unzip();
        Ok((
            judge(shape, &statuses),
            format!("exit statuses {statuses:?}\n{}", texts.join("---- the server:\n")),
        ))
    }

    fn case(&self, case: &str, shape: Shape) -> Result<(Verdict, String)> {
        let line =
            format!("{case} -p barewire").replace("SERVER_ADDR", HOME).replace("GOOD_ADDR", HOME);
        match shape {
            Shape::Pair => {
                self.run(shape, &[format!("{line} -s {HOME}"), format!("{line} -s {HOME} {HOME}")])
            }
            _ => self.run(shape, &[line]),
        }
    }

    /// Runs ubertest on all that the provider advertises, so that a refusal is a failure. Says how many
    /// of its tests passed.
    fn ubertest(&self) -> Result<usize> {
        fs::write(self.stage.path().join("plan"), include_str!("ubertest.plan"))?;
        let (verdict, text) = self
            .run(Shape::Pair, &["fi_ubertest -x".into(), format!("fi_ubertest -u plan {HOME}")])?;
        let count = |name: &str| {
            let line = text.lines().find_map(|line| line.strip_prefix(name))?;
            line.trim_start_matches([' ', ':']).parse::<usize>().ok()
        };
        let is_clean = ["ENODATA", "ENOSYS", "EIO", "ERROR"].map(count) == [Some(0); 4];
        count("Success")
            .filter(|&it| it > 0 && is_clean && verdict == Verdict::Passed)
            .context(text)
    }
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let bin = std::path::absolute(&options.prefix)?.join("bin");
    let script = sh
        .read_file(bin.join("runfabtests.sh"))
        .context("DIR must be where `make install` put fabtests")?;
    tools::need_root("cargo xtask fabtests DIR")?;
    tools::need(sh, &[tools::IP])?;
    let (stage, mut summary, mut failed, mut ran) = (Stage::debug(sh)?, String::new(), 0, 0);
    for link in LINKS.into_iter().filter(|it| options.shm.as_ref().is_none_or(|only| only == it)) {
        let runner = Runner { sh, stage: &stage, bin: &bin, link, deadline: options.deadline };
        let mut verdicts = Vec::new();
        for (list, shape) in LISTS {
            let cases =
                cases(&script, list).with_context(|| format!("runfabtests.sh has no {list}"))?;
            for case in cases.filter(|it| it.contains(&options.only)) {
                let (verdict, text) = runner.case(case, shape)?;
                println!("{case:<70}{verdict:?}");
                if verdict == Verdict::Failed {
                    println!("{text}");
                }
                verdicts.push(verdict);
            }
        }
        let [passes, refusals, failures] = [Verdict::Passed, Verdict::Unsupported, Verdict::Failed]
            .map(|kind| verdicts.iter().filter(|&&it| it == kind).count());
        summary += &format!(
            "FI_BAREWIRE_SHM={link}: {passes} passed, {refusals} unsupported, {failures} failed"
        );
        (ran, failed) = (ran + verdicts.len(), failed + failures);
        if "fi_ubertest".contains(&options.only) {
            let outcome = runner.ubertest().inspect_err(|why| println!("{why:#}"));
            (ran, failed) = (ran + 1, failed + usize::from(outcome.is_err()));
            summary +=
                &outcome.map_or("; ubertest failed".into(), |it| format!("; ubertest passed {it}"));
        }
        summary += "\n";
    }
    print!("\n{summary}");
    ensure!(ran > 0, "no case contains {:?}", options.only);
    ensure!(failed == 0, "not every case passed");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_is_unsupported_only_if_both_sides_say_so() {
        let pair = |a, b| judge(Shape::Pair, &[a, b]);
        assert_eq!(pair(Some(ENODATA), Some(ENODATA)), Verdict::Unsupported);
        assert_eq!([pair(Some(ENODATA), Some(0)), pair(Some(0), None)], [Verdict::Failed; 2]);
        assert_eq!(judge(Shape::Refused, &[Some(0)]), Verdict::Failed);
    }
}
