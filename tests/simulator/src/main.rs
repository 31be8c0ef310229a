use std::process::ExitCode;
use std::time::Instant;

use penstock_simulator::{Coverage, Options, Rule, run};

const USAGE: &str = "usage: penstock-simulator [--first SEED] [--seeds COUNT] [--without RULE] [--trace]";

struct Arguments {
    first: u64,
    seeds: u64,
    options: Options,
}

fn parse(mut words: impl Iterator<Item = String>) -> Result<Arguments, String> {
    let mut arguments = Arguments { first: 0, seeds: 10_000, options: Options::default() };
    while let Some(flag) = words.next() {
        let mut value = || words.next().ok_or(format!("{flag} needs a value"));
        let number = |text: String| text.parse().map_err(|_| format!("{flag} takes a whole number, not `{text}`"));
        match flag.as_str() {
            "--first" => arguments.first = number(value()?)?,
            "--seeds" => arguments.seeds = number(value()?)?,
            "--without" => arguments.options.without = Some(Rule::named(&value()?)?),
            "--trace" => arguments.options.trace = true,
            _ => return Err(format!("unknown argument `{flag}`")),
        }
    }
    Ok(arguments)
}

fn main() -> ExitCode {
    let Arguments { first, seeds, options } = match parse(std::env::args().skip(1)) {
        Ok(arguments) => arguments,
        Err(problem) => {
            eprintln!("{problem}\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    let (started, mut coverage) = (Instant::now(), Coverage::default());
    for (done, seed) in (1u64..).zip(first..first.saturating_add(seeds)) {
        if let Err(failure) = run(seed, options, &mut coverage) {
            let without = options.without.map(|rule| format!(" --without {rule:?}")).unwrap_or_default();
            println!("seed {seed}: {failure}\nto watch it: --first {seed} --seeds 1{without} --trace");
            return ExitCode::FAILURE;
        }
        if done % 50_000 == 0 {
            eprintln!("{done} seeds passed");
        }
    }
    for ((group, name), count) in &coverage.0 {
        println!("{count:>12}  {group}: {name}");
    }
    let faults: u64 = coverage.0.iter().filter(|((group, _), _)| *group == "fault").map(|(_, count)| count).sum();
    println!("{seeds} seeds passed, with {faults} faults, in {:.1} s", started.elapsed().as_secs_f64());
    ExitCode::SUCCESS
}
