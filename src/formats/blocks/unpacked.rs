//! A part of a panel, unpacked in L1 for many rows. It is a type of blocks like the others, whose fields are all words.
//!
//! ```text
//! [group]   [group / 4][lane]    four quants, as the ISA multiplies them
//!           [lane]               the scale
//!           [sub-block][lane]    the multiples, if the type is nested
//!           [sub-block][lane]    room for the offsets
//! ```

use super::form::{Form, NESTED_BLOCK};
use super::lanes::{Block, Floats, Unpack, Words};
use super::operands::{Cursor, for_each_sub_block, multiple, quants, repays_unrolling};
use crate::isa::Isa;

pub struct Unpacked<const NESTED: bool, const WIDE: bool, const SUB_BLOCK: usize>;

impl Form {
    /// The form of these blocks once they are unpacked.
    #[inline(always)]
    pub const fn unpacked(&self) -> Form {
        let terms = (self.is_nested() as usize + 1) * self.sub_blocks();
        Form { block: self.group, fields: [(4, self.group / 4), (4, 1), (4, terms)], ..*self }
    }
}

#[inline(always)]
fn multiple_at(form: &Form, sub_block: usize) -> usize {
    form.group + 4 + 4 * sub_block
}

#[inline(always)]
fn offset_at(form: &Form, sub_block: usize) -> usize {
    multiple_at(form, if form.is_nested() { form.sub_blocks() + sub_block } else { 0 })
}

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl<const NESTED: bool, const WIDE: bool, const SUB_BLOCK: usize> Unpack for Unpacked<NESTED, WIDE, SUB_BLOCK> {
    const FORM: Form = Form {
        group: if NESTED { NESTED_BLOCK } else { SUB_BLOCK },
        sub_block: SUB_BLOCK,
        is_wide: WIDE,
        ..Form::flat([(4, 0); 3])
    };
    const IS_UNPACKED: bool = true;

    #[inline(always)]
    fn form(layer: &Form) -> Form {
        Form { centre: layer.centre, has_offsets: layer.has_offsets, ..Self::FORM }.unpacked()
    }

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        block.word(at)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.word(block.form.group).into_floats()
    }

    #[inline(always)]
    fn multiple<S: Isa>(block: Block<S>, sub_block: usize) -> Words<S> {
        block.word(multiple_at(&block.form, sub_block))
    }

    #[inline(always)]
    fn offset<S: Isa>(block: Block<S>, sub_block: usize) -> Floats<S> {
        block.word(offset_at(&block.form, sub_block)).into_floats()
    }
}

/// Unpacks some groups of a panel.
///
/// # Safety
/// `from` has the groups in this form, which is `T`'s, and `to` has room for them.
#[inline(always)]
pub unsafe fn unpack<S: Isa, T: Unpack>(isa: S, form: Form, groups: usize, from: *const u8, mut to: *mut u8) {
    let mut cursor = Cursor::new(from);
    for _ in 0..groups {
        // SAFETY: the cursor is at one of the groups, and each store is of a word that the unpacked form has.
        unsafe {
            let block = Block::new(isa, form, cursor.block);
            let place = |at: usize| to.add(at * S::LANES);
            isa.store(place(form.group), T::scale(block).1);
            for_each_sub_block!(sub_block in T, unrolled if repays_unrolling::<S>(), {
                for pair in 0..form.sub_block / 8 {
                    let at = sub_block * form.sub_block + 8 * pair;
                    let given = [quants::<S, T>(block, cursor.at + at), quants::<S, T>(block, cursor.at + at + 4)];
                    let [first, second] = isa.interleave_for_mmla(given);
                    isa.store(place(at), first);
                    isa.store(place(at + 4), second);
                }
                if const { T::FORM.is_nested() } {
                    isa.store(place(multiple_at(&form, sub_block)), multiple::<S, T>(block, sub_block));
                }
                if form.has_offsets {
                    isa.store(place(offset_at(&form, sub_block)), T::offset(block, sub_block).1);
                }
            });
        }
        to = to.wrapping_add(form.unpacked().block_bytes() * S::LANES);
        cursor.next_group::<S>(&form);
    }
}
