use super::*;
use crate::crypto::IdentityKey;
use crate::join::State;

/// A roster, and the backends that are heard each second.
struct Run {
    roster: Roster,
    second: u64,
    speaking: BTreeMap<u8, State>,
}

fn address(number: u8) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, number], 9037))
}

fn identity(number: u8) -> Proven {
    Proven::holder_of(&IdentityKey::from_seed(&[number; 32]), &number.to_string())
}

impl Run {
    fn naming(numbers: &[u8]) -> Self {
        let mut run = Self { roster: Roster::new(Moment::default()), second: 0, speaking: BTreeMap::new() };
        run.name(numbers);
        run
    }

    /// They have been ready for a minute.
    fn steady(numbers: &[u8]) -> Self {
        let mut run = Self::naming(numbers);
        run.speaking.extend(numbers.iter().map(|number| (*number, State::Ready)));
        run.pass(60);
        run
    }

    fn now(&self) -> Moment {
        Moment(Duration::from_secs(self.second))
    }

    fn name(&mut self, numbers: &[u8]) {
        self.roster.set_addresses(&numbers.iter().copied().map(address).collect(), self.now());
    }

    fn fail(&mut self, number: u8, why: JoinError) {
        self.speaking.remove(&number);
        self.roster.failed(address(number), why, self.now());
    }

    fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.second += 1;
            let now = self.now();
            for (&number, &state) in &self.speaking {
                let announcement = Announcement { state, uploads: Vec::new(), frontends: None };
                self.roster.heard(address(number), identity(number), announcement, now);
            }
            self.roster.judge(now);
        }
    }

    fn states(&self) -> String {
        let describe =
            |it: &WantedBackend| format!("{}:{:?}", it.name.as_ref().unwrap(), it.join_state().unwrap());
        let states: BTreeSet<_> = self.roster.backends().unwrap().iter().map(describe).collect();
        Vec::from_iter(states).join(" ")
    }
}

#[test]
fn a_start_says_nothing_until_every_address_has_been_tried() {
    let mut run = Run::naming(&[1, 2]);
    run.speaking.insert(1, State::Ready);
    run.pass(2);
    assert_eq!(run.roster.backends(), None);
    run.fail(2, JoinError::Silent);
    run.pass(1);
    assert_eq!(run.states(), "1:Ready");
}

#[test]
fn a_start_that_reaches_no_backend_waits_two_minutes_for_one() {
    let mut run = Run::naming(&[1]);
    run.fail(1, JoinError::Silent);
    run.pass(119);
    assert_eq!(run.roster.backends(), None);
    run.pass(1);
    assert_eq!(run.states(), "");
}

#[test]
fn a_start_does_not_wait_for_backends_whose_machines_refuse() {
    let mut run = Run::naming(&[1]);
    run.fail(1, JoinError::NotListening);
    run.pass(1);
    assert_eq!(run.states(), "");
}

#[test]
fn one_is_lost_while_others_are_heard_unless_it_is_back_at_once() {
    let mut run = Run::steady(&[1, 2]);
    run.fail(2, JoinError::Closed);
    run.pass(1);
    assert_eq!(run.states(), "1:Ready 2:Ready");
    run.pass(1);
    assert_eq!(run.states(), "1:Ready 2:Lost");
    run.name(&[1]);
    run.pass(1);
    assert_eq!(run.states(), "1:Ready");
}

#[test]
fn none_is_lost_if_all_go_at_once_nor_while_they_come_back_one_by_one() {
    let mut run = Run::steady(&[1, 2, 3]);
    for number in [1, 2, 3] {
        run.fail(number, JoinError::Silent);
    }
    run.name(&[]);
    run.pass(600);
    assert!(run.roster.is_cut_off(run.now()));
    run.name(&[1, 2, 3]);
    for number in [1, 2] {
        run.speaking.insert(number, State::Ready);
        run.pass(3);
        assert_eq!(run.states(), "1:Ready 2:Ready 3:Ready");
    }
    run.pass(1);
    assert_eq!(run.states(), "1:Ready 2:Ready 3:Lost");
}

#[test]
fn an_only_backend_is_lost_if_its_machine_refuses_and_not_if_it_is_silent() {
    for (why, expected) in [(JoinError::NotListening, "1:Lost"), (JoinError::Silent, "1:Ready")] {
        let mut run = Run::steady(&[1]);
        run.fail(1, why);
        run.pass(2);
        assert_eq!(run.states(), expected);
    }
}

#[test]
fn one_that_is_leaving_is_followed_to_its_end_though_it_is_no_longer_named() {
    let mut run = Run::steady(&[1, 2]);
    run.name(&[1]);
    run.pass(5);
    run.speaking.insert(2, State::Leaving);
    run.pass(100);
    assert_eq!(run.states(), "1:Ready 2:Leaving");
    run.fail(2, JoinError::Closed);
    run.pass(2);
    assert_eq!(run.states(), "1:Ready");
    assert!(!run.roster.has(address(2)));
}

#[test]
fn an_address_may_be_missing_for_ten_seconds_and_for_ever_if_no_named_one_answers() {
    let mut run = Run::steady(&[1, 2]);
    run.name(&[1]);
    run.pass(9);
    run.name(&[9]);
    run.fail(9, JoinError::Silent);
    run.pass(600);
    assert_eq!(run.states(), "1:Ready 2:Ready");
    run.name(&[1]);
    run.pass(1);
    assert_eq!(run.states(), "1:Ready");
}

#[test]
fn a_backend_with_two_addresses_counts_once_and_by_the_one_that_works() {
    let mut run = Run::steady(&[1]);
    run.name(&[1, 2]);
    let announcement = Announcement { state: State::Ready, uploads: Vec::new(), frontends: None };
    run.roster.heard(address(2), identity(1), announcement, run.now());
    run.fail(2, JoinError::Silent);
    run.pass(10);
    assert_eq!(run.states(), "1:Ready");
}

#[test]
fn a_mismatch_is_reported_at_once_and_a_closed_port_after_half_a_minute() {
    let mut run = Run::steady(&[3]);
    run.name(&[1, 2, 3]);
    run.fail(1, JoinError::WrongSecret);
    run.fail(2, JoinError::NotListening);
    run.pass(29);
    assert_eq!(run.roster.failures(run.now()), [(address(1), &JoinError::WrongSecret)]);
    run.pass(1);
    assert_eq!(run.roster.failures(run.now()).len(), 2);
}

#[test]
fn only_so_many_addresses_are_followed() {
    let mut roster = Roster::new(Moment::default());
    let named = (0..2000).map(|port| SocketAddr::from(([10, 0, 0, 1], port))).collect();
    roster.set_addresses(&named, Moment::default());
    assert_eq!(roster.addresses().count(), 512);
}
