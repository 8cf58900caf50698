//! Every command that changes a user's files, cut short at each write and raced with each other.
#![cfg(target_os = "linux")]

mod world;
mod writes;

use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use self::world::{State, World, differences};
use self::writes::Watched;

type Arguments = &'static [&'static str];

const INIT: Arguments = &["init", "--yes"];
const UNDO: Arguments = &["init", "--undo"];
const ADD: Arguments = &["add", "extra", "--local", "--env", "API_KEY=k-654321", "--", "true"];
const REMOVE: Arguments = &["remove", "notes", "clock"];
const ENABLE: Arguments = &["enable", "ours", "mine"];
const DISABLE: Arguments = &["disable", "notes", "clock"];
const IMPORT: Arguments = &["import"];
const EXPORT: Arguments = &["export-mcp", ".vscode/mcp.json"];
const FIX: Arguments = &["doctor", "--fix"];
const APPLY: Arguments = &["runs", "apply"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    CtrlC,
    FullDisk,
}

const FAULTS: [Fault; 3] = [Fault::Kill, Fault::CtrlC, Fault::FullDisk];

fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// Lets `allowed` writes through first. `None` if the command makes no more than that.
fn cut(world: &World, command: &[&str], fault: Fault, allowed: usize) -> Option<ExitStatus> {
    let mut process = Watched::start(world.command(command));
    let mut count = 0;
    while let Some(write) = process.next_write() {
        // Ending the gateway while git writes is the same as ending it at its own next write.
        if write.is_gits && fault != Fault::FullDisk {
            process.allow(write);
            continue;
        }
        count += 1;
        match fault {
            _ if count <= allowed => process.allow(write),
            Fault::FullDisk => process.refuse(write),
            Fault::Kill => process.signal(libc::SIGKILL),
            Fault::CtrlC => {
                if count == allowed + 1 {
                    process.signal(libc::SIGINT);
                }
                process.allow(write);
            }
        }
    }
    let status = process.finish();
    if count > allowed { Some(status) } else { None }
}

fn cut_at_each_write(command: Arguments) {
    let world = World::new();
    let mut random = seeded();
    let old = world.state();
    world.succeed(command);
    let new = world.state();
    assert_ne!(old, new);

    let mut last_write = usize::MAX;
    for fault in FAULTS {
        let mut has_left_old = false;
        for allowed in 0..=last_write {
            world.reset();
            let Some(status) = cut(&world, command, fault, allowed) else { break };
            let files = world.files();
            let is_under_way = world.path("home/.local/state/gateway/transaction").exists();
            if is_under_way {
                // The command that comes to put things right is cut short too.
                cut(&world, &["runs"], random.choice(FAULTS).unwrap(), random.usize(..12));
            }
            let found = world.state();
            let place = format!("{fault:?} after {allowed} writes");
            assert!(
                found == new || (found == old && !status.success()),
                "{place}, {status}: not old in {:?}, and not new in {:?}",
                differences(&found, &old),
                differences(&found, &new),
            );
            if fault == Fault::CtrlC || status.success() {
                assert_eq!(differences(&files, &world.files()), [""; 0], "{place} needed recovery");
            }
            has_left_old |= found == old;
            // Having repaired, `doctor` goes on to start servers, which writes only our cache.
            if command == FIX && fault == Fault::Kill && found == new && !is_under_way {
                last_write = allowed;
                break;
            }
        }
        assert!(has_left_old || fault == Fault::CtrlC, "{fault:?} never stopped the command");
    }
}

macro_rules! cut_short {
    ($($name:ident: $command:expr,)+) => {$(
        #[test]
        fn $name() {
            cut_at_each_write($command);
        }
    )+};
}

cut_short! {
    init_is_all_or_nothing: INIT,
    undo_is_all_or_nothing: UNDO,
    add_is_all_or_nothing: ADD,
    remove_is_all_or_nothing: REMOVE,
    enable_is_all_or_nothing: ENABLE,
    disable_is_all_or_nothing: DISABLE,
    import_is_all_or_nothing: IMPORT,
    export_is_all_or_nothing: EXPORT,
    doctor_fix_is_all_or_nothing: FIX,
    apply_is_all_or_nothing: APPLY,
}

/// Holds `first` at one of its writes while `second` gets as far as it can.
fn race(world: &World, first: Arguments, second: Arguments, allowed: usize) -> [bool; 2] {
    let mut held = Watched::start(world.command(first));
    for _ in 0..allowed {
        let Some(write) = held.next_write() else { break };
        held.allow(write);
    }
    let mut other = world.command(second);
    let mut other = other.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    // If it takes longer, it is waiting for the first, or they simply overlap.
    let began = Instant::now();
    while other.try_wait().unwrap().is_none() && began.elapsed() < Duration::from_millis(150) {
        std::thread::sleep(Duration::from_millis(2));
    }
    [held.finish().success(), other.wait().unwrap().success()]
}

fn in_turn(world: &World, commands: &[Arguments]) -> State {
    world.reset();
    for command in commands {
        world.run(command);
    }
    world.state()
}

#[test]
fn two_commands_at_once_do_what_they_would_in_turn() {
    const OTHER_ADD: Arguments = &["add", "more", "--env", "API_KEY=k-999999", "--", "true"];
    let commands =
        [INIT, UNDO, ADD, OTHER_ADD, REMOVE, ENABLE, DISABLE, IMPORT, EXPORT, FIX, APPLY];
    let world = World::new();
    let mut random = seeded();
    for (position, &one) in commands.iter().enumerate() {
        for &other in &commands[position..] {
            let mut pair = [one, other];
            random.shuffle(&mut pair);
            let [first, second] = pair;
            let allowed = random.usize(..30);
            world.reset();
            let successes = race(&world, first, second, allowed);
            let found = world.state();

            // One that fails may have stood back, and must then have changed nothing.
            let mut orders = vec![vec![first, second], vec![second, first]];
            if !successes[0] {
                orders.push(vec![second]);
            }
            if !successes[1] {
                orders.push(vec![first]);
            }
            assert!(
                orders.iter().any(|order| in_turn(&world, order) == found),
                "{first:?}, held after {allowed} writes, and {second:?} differ in {:?}",
                differences(&found, &in_turn(&world, &pair)),
            );
        }
    }
}
