//! What C opens, binds and closes.
//!
//! Each is an [`Object`]: libfabric's struct, then ours. C holds one count of its `Arc`, and whatever
//! is made from it or bound to it holds another, which is how a close knows that it is in use.

mod av;
mod cm;
mod counter;
mod cq;
mod domain;
mod endpoint;
mod eq;
pub mod fabric;
mod mr;
mod options;
mod passive;
mod wait;

use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::{Arc, Weak};

pub use self::counter::Cntr;
pub use self::endpoint::Ep;
use crate::abi::*;
use crate::c::{Out, given};
use crate::status::{Result, Status, guard};

/// Keeps an object from being closed.
type Hold = Arc<dyn Any + Send + Sync>;

pub trait Class: Send + Sync + Sized + 'static {
    /// libfabric's struct, which starts with a `fid`.
    type Head;
    const CLASS: usize;

    /// Refuses to be closed.
    fn check_idle(&self) -> Result {
        Ok(())
    }
}

#[repr(C)]
pub struct Object<T: Class> {
    /// libfabric and the application may write to it.
    head: UnsafeCell<T::Head>,
    this: Weak<Self>,
    process: u32,
    body: T,
}

// SAFETY: Rust only takes the address of the head, and the body is `Send` and `Sync`.
unsafe impl<T: Class> Send for Object<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Class> Sync for Object<T> {}

fn head<T: Class>(context: Context, ops: &'static fi_ops) -> fid {
    fid { fclass: T::CLASS, context, ops }
}

impl<T: Class> Object<T> {
    /// Gives C a new object, whose body is made once its address is known.
    fn publish(
        out: Out<*const Self>,
        head: T::Head,
        body: impl FnOnce(usize) -> Result<T>,
    ) -> Result {
        let (out, mut place) = (given(out)?, Arc::<Self>::new_uninit());
        let body = body(Arc::as_ptr(&place).expose_provenance())?;
        let object =
            Self { head: head.into(), this: Weak::new(), process: std::process::id(), body };
        Arc::get_mut(&mut place).map(|it| it.write(object));
        // SAFETY: it was just filled, and nothing else refers to it until C is given it.
        unsafe {
            let place = place.assume_init();
            let this = Arc::downgrade(&place);
            let object = Arc::into_raw(place);
            (*object.cast_mut()).this = this;
            out.write(object);
        }
        Ok(())
    }

    /// The object that `fid` is, if it is of this class.
    ///
    /// # Safety
    ///
    /// `fid` is null, or is one of this provider's objects and stays open for `'a`.
    pub unsafe fn from<'a>(fid: *const fid) -> Option<&'a Self> {
        // SAFETY: the caller's promise, and the class says which object it is.
        unsafe { (fid.as_ref()?.fclass == T::CLASS).then(|| &*fid.cast()) }
    }

    fn hold(&self) -> Arc<Self> {
        self.this.upgrade().expect("it is open")
    }

    /// What C calls it.
    fn fid(&self) -> usize {
        self.head.get().expose_provenance()
    }
}

impl<T: Class> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.body
    }
}

unsafe extern "C" fn close<T: Class>(object: *const Object<T>) -> Status {
    guard(|| {
        // SAFETY: it is open, so C's count keeps it alive until that is given up, last of all.
        unsafe {
            let it = given(object.as_ref())?;
            // A forked child must leave its parent's traffic alone, and may have a lock that is held.
            if it.process == std::process::id() {
                let users = it.this.strong_count() - 1;
                require!(
                    users == 0,
                    libc::EBUSY,
                    "{users} other objects use this one; close them first"
                );
                it.check_idle()?;
                drop(Arc::from_raw(object));
            }
        }
        Ok(())
    })
}
