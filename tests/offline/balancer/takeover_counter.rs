//! Taking over from a publisher with the other kind of revision counter.

use onionbraid::crypto::CounterKind;
use onionbraid::time::UnixTime;

use crate::support::circuits::Profile;
use crate::world::{Fault, Setup, World};

/// By how much a counter of that kind is ahead of the other, in the period that cannot be fetched.
fn lead_of(kind: CounterKind, world: &World) -> i64 {
    let slot = world.view().rings[1 - world.view().current].slot;
    let seconds = world.true_time().since(slot.counter_origin).as_secs();
    let value =
        |kind| world.settings.services[0].key.counter_of_kind(kind, slot.period).at(seconds).cast_signed();
    (value(kind) - value(kind.other())) / 32_768
}

/// One for each of 40 days, and so for as many of tor's keys, in which `kind` is over two minutes ahead.
fn worlds_led_by(kind: CounterKind, profile: Profile) -> Vec<World> {
    let of_day = |day| {
        let start = UnixTime(Setup::default().start.0 + day * 29 * 3600);
        World::with(Setup { start, profile, seed: day, ..Setup::default() })
    };
    let worlds: Vec<_> = (0..40).map(of_day).filter(|world| lead_of(kind, world) > 120).collect();
    assert!(worlds.len() >= 3, "{}", worlds.len());
    worlds
}

#[test]
fn both_periods_are_replaced_within_a_minute() {
    for old in [CounterKind::Onionbalance, CounterKind::Tor] {
        for mut world in worlds_led_by(old, Profile::Loopback) {
            world.edit(|service| service.counter_kind = old);
            world.run(30);
            world.stop_daemon(0);
            world.edit(|service| service.counter_kind = old.other());
            for _ in 0..2 {
                world.restart();
                world.run_until(10, |world| world.confirmed() == [8, 8]);
                world.run(10);
            }
        }
    }
}

#[test]
fn two_hsdirs_that_reject_everything_are_not_shown_onionbalances_counter() {
    for mut world in worlds_led_by(CounterKind::Onionbalance, Profile::Loopback) {
        let ring = 1 - world.view().current;
        let (slot, responsible) = (world.view().rings[ring].slot, world.responsible(ring));
        world.hsdir_faults = responsible.hsdirs[..2].iter().map(|hsdir| (*hsdir, Fault::Refuses)).collect();
        world.run(30);
        let mut tors = world.settings.services[0].key.counter_of_kind(CounterKind::Tor, slot.period);
        let highest = tors.at(world.true_time().since(slot.counter_origin).as_secs() + 1);
        let sent: Vec<_> =
            world.uploads.iter().filter(|it| it.document.blinded == responsible.blinded).collect();
        assert!(sent.len() > 3 && sent.iter().all(|upload| upload.document.revision <= highest));
    }
}
