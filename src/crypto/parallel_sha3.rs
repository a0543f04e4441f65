//! SHA3-256 of many short inputs, as many at a time as the CPU's vectors hold. A hash ring takes thousands.

use keccak::{Backend, BackendClosure, Keccak, ParState1600, State1600};

/// The bytes that SHA3-256 absorbs in one permutation.
const RATE: usize = 136;

/// Gives what [`sha3`](super::sha3) would for each of `inputs`, in their order.
pub fn sha3_of_each<const LENGTH: usize>(inputs: &[[u8; LENGTH]]) -> Vec<[u8; 32]> {
    let mut digests = Vec::with_capacity(inputs.len());
    Keccak::new().with_backend(Hashing { inputs, digests: &mut digests });
    digests
}

struct Hashing<'a, const LENGTH: usize> {
    inputs: &'a [[u8; LENGTH]],
    digests: &'a mut Vec<[u8; 32]>,
}

impl<const LENGTH: usize> BackendClosure for Hashing<'_, LENGTH> {
    fn call_once<B: Backend>(self) {
        let permute = B::get_par_f1600();
        let mut states = ParState1600::<B>::default();
        for inputs in self.inputs.chunks(states.len()) {
            for (state, input) in states.iter_mut().zip(inputs) {
                *state = absorbed(input);
            }
            permute(&mut states);
            self.digests.extend(states[..inputs.len()].iter().map(digest));
        }
    }
}

/// The sponge with `input` and its padding in it (FIPS 202, section B.2).
fn absorbed<const LENGTH: usize>(input: &[u8; LENGTH]) -> State1600 {
    const { assert!(LENGTH < RATE) };
    let mut block = [0; RATE];
    block[..LENGTH].copy_from_slice(input);
    block[LENGTH] = 0x06;
    block[RATE - 1] |= 0x80;
    let mut state = State1600::default();
    for (lane, bytes) in state.iter_mut().zip(block.as_chunks().0) {
        *lane = u64::from_le_bytes(*bytes);
    }
    state
}

fn digest(state: &State1600) -> [u8; 32] {
    let mut digest = [0; 32];
    for (bytes, lane) in digest.as_chunks_mut().0.iter_mut().zip(state) {
        *bytes = lane.to_le_bytes();
    }
    digest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::primitives::sha3;

    fn assert_agrees_with_sha3<const LENGTH: usize>() {
        for count in 0..10 {
            let input = |number: usize| std::array::from_fn(|index| (7 * number + index) as u8);
            let inputs: Vec<[u8; LENGTH]> = (0..count).map(input).collect();
            let one_by_one: Vec<_> = inputs.iter().map(|input| sha3(&[input])).collect();
            assert_eq!(sha3_of_each(&inputs), one_by_one);
        }
    }

    #[test]
    fn any_number_of_inputs_gives_the_usual_digests() {
        assert_agrees_with_sha3::<0>();
        assert_agrees_with_sha3::<88>();
        assert_agrees_with_sha3::<135>();
    }
}
