//! Positions of the fields in the tables of `.pte` and `.ptd` files, and the tags of their unions.
//! A union takes two positions: its tag, then its member. Wrapper tables have one field, at 0.

#![allow(missing_docs)]

pub mod program {
    pub const VERSION: u16 = 0;
    pub const METHODS: u16 = 1;
    pub const INLINE_CONSTANTS: u16 = 2;
    pub const INLINE_PAYLOADS: u16 = 3;
    pub const SEGMENTS: u16 = 4;
    pub const CONSTANT_OFFSETS: u16 = 5;
    pub const MUTABLE_OFFSETS: u16 = 6;
    pub const NAMED_DATA: u16 = 7;
}

pub mod segment {
    pub const OFFSET: u16 = 0;
    pub const SIZE: u16 = 1;
}

pub mod offsets {
    pub const SEGMENT: u16 = 0;
    pub const OFFSETS: u16 = 1;
}

pub mod named {
    pub const KEY: u16 = 0;
    pub const SEGMENT: u16 = 1;
    /// Only in `.ptd` files.
    pub const LAYOUT: u16 = 2;
}

pub mod method {
    pub const NAME: u16 = 0;
    pub const CONTAINERS: u16 = 1;
    pub const VALUES: u16 = 2;
    pub const INPUTS: u16 = 3;
    pub const OUTPUTS: u16 = 4;
    pub const CHAINS: u16 = 5;
    pub const OPERATORS: u16 = 6;
    pub const DELEGATES: u16 = 7;
    pub const ARENA_SIZES: u16 = 8;
}

pub mod chain {
    pub const INPUTS: u16 = 0;
    pub const OUTPUTS: u16 = 1;
    pub const INSTRUCTIONS: u16 = 2;
}

pub mod value {
    pub const NULL: u8 = 1;
    pub const INT: u8 = 2;
    pub const BOOL: u8 = 3;
    pub const DOUBLE: u8 = 4;
    pub const TENSOR: u8 = 5;
    pub const STRING: u8 = 6;
    pub const INT_LIST: u8 = 7;
    pub const DOUBLE_LIST: u8 = 8;
    pub const BOOL_LIST: u8 = 9;
    pub const TENSOR_LIST: u8 = 10;
    pub const OPTIONAL_TENSOR_LIST: u8 = 11;
}

pub mod instruction {
    pub const KERNEL: u8 = 1;
    pub const DELEGATE: u8 = 2;
    pub const MOVE: u8 = 3;
    pub const JUMP_FALSE: u8 = 4;
    pub const FREE: u8 = 5;
}

pub mod tensor {
    pub const DTYPE: u16 = 0;
    pub const STORAGE_OFFSET: u16 = 1;
    pub const SIZES: u16 = 2;
    pub const DIM_ORDER: u16 = 3;
    pub const DATA_INDEX: u16 = 5;
    pub const ALLOCATION: u16 = 6;
    pub const DYNAMISM: u16 = 8;
    pub const EXTRA: u16 = 9;
}

pub mod allocation {
    pub const ARENA: u16 = 0;
    pub const OFFSET_LOW: u16 = 1;
    pub const OFFSET_HIGH: u16 = 2;
}

pub mod extra {
    pub const MUTABLE_SEGMENT: u16 = 0;
    pub const NAME: u16 = 1;
    pub const LOCATION: u16 = 2;
}

pub mod delegate {
    pub const ID: u16 = 0;
    pub const PAYLOAD: u16 = 1;
    pub const COMPILE_SPECS: u16 = 2;
}

pub mod weights {
    pub const VERSION: u16 = 0;
    pub const SEGMENTS: u16 = 1;
    pub const NAMED_DATA: u16 = 2;
}

pub mod layout {
    pub const DTYPE: u16 = 0;
    pub const SIZES: u16 = 1;
    pub const DIM_ORDER: u16 = 2;
}
