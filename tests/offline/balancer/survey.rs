//! The fetches of `check --live`, which go through the same request table as the daemon's.

use std::time::Duration;

use onionbraid::balancer::{Action, FetchFailure, Input, Survey};
use onionbraid::crypto::{BlindedId, RelayId};
use onionbraid::descriptor::DescriptorReader;
use onionbraid::time::{Moment, Now};

use crate::world::World;

#[test]
fn it_keeps_to_the_budget_matches_answers_and_gives_up_on_silence() {
    let world = World::new(1);
    let address = world.backends[0].address();
    let text = world.fetchable(address, world.view())[0].text().to_vec();
    let at = |seconds| Now { moment: Moment(Duration::from_secs(seconds)), wall: world.true_time() };
    let mut survey = Survey::default();
    let hsdirs = (0..40).map(|number| RelayId([number; 20])).collect();
    survey.add(address, DescriptorReader::new(&address, world.current_period()), hsdirs, at(0));
    let fetches = |survey: &mut Survey, seconds| {
        let mut asked = Vec::new();
        while let Some(Action::Fetch { hsdir, .. }) = survey.poll(at(seconds)) {
            asked.push(hsdir);
        }
        asked
    };
    let answer = |hsdir, blinded| Input::Fetched {
        address: *address.as_bytes(),
        hsdir,
        blinded,
        result: Ok(text.clone()),
    };

    let asked = fetches(&mut survey, 0);
    assert_eq!(asked.len(), 24);
    survey.handle(answer(asked[0], None), at(1));
    survey.handle(answer(asked[1], Some(BlindedId([1; 32]))), at(1));
    assert_eq!(fetches(&mut survey, 1).len(), 1);
    assert_eq!(survey.deadline(), Some(at(20).moment), "by then tor is done with the silent ones' circuits");
    assert_eq!(fetches(&mut survey, 20).len(), 15);
    assert!(fetches(&mut survey, 60).is_empty());
    assert_eq!(survey.deadline(), None);

    let answers = survey.take_answers(address);
    assert!(answers[&asked[0]].is_ok());
    assert_eq!(answers.values().filter(|answer| **answer == Err(FetchFailure::Unanswered)).count(), 39);
}
