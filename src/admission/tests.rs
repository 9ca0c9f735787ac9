use futures::FutureExt;

use super::*;

fn hog(budget: &Budget, owner: &Owner) -> Permit {
    let mut permit = budget.empty_permit(owner);
    permit.grow_up_to(usize::MAX);
    permit
}

#[test]
fn each_hog_leaves_room_for_the_next_and_an_admin_always_has_some() {
    let budget = Budget::new("things", 16);
    let hogs: Vec<_> = (0..7).map(|user| hog(&budget, &Owner::user(&user.to_string()))).collect();
    assert_eq!(hogs.iter().map(Permit::amount).collect::<Vec<_>>(), [16, 8, 4, 2, 1, 1, 0]);
    assert_eq!(hog(&budget, &Owner::admin("ann")).amount(), 4);

    let refusal = |user| budget.try_acquire(&Owner::user(user), 1).err().unwrap().to_string();
    assert!(refusal("0").starts_with("0 has 16 things, the most for one user"));
    assert!(refusal("6").starts_with("there is no room for more things"));
    drop(hogs);
    assert_eq!((budget.used(), hog(&budget, &Owner::admin("ann")).amount()), (0, 16));
}

#[test]
fn a_fixed_total_is_never_exceeded_and_keeps_a_tenth_for_admins() {
    let budget = Budget::new("things", 60).with_total(100);
    let hogs: Vec<_> = (0..6).map(|user| hog(&budget, &Owner::user(&user.to_string()))).collect();
    assert_eq!(hogs.iter().map(Permit::amount).collect::<Vec<_>>(), [60, 20, 7, 2, 1, 0]);
    let admins = ["a", "b", "c", "d"].map(|name| hog(&budget, &Owner::Tagged(Owner::admin(name).tag())));
    assert_eq!((admins.each_ref().map(Permit::amount), budget.used()), ([7, 2, 1, 0], 100));
}

#[test]
fn waiting_owners_take_turns_and_a_cancelled_wait_holds_nothing() {
    let (budget, owners) = (Budget::new("things", 1), ["a", "b", "c", "d"].map(Owner::peer));
    let mut held = vec![hog(&budget, &owners[0]), hog(&budget, &owners[1])];
    let mut waits = [2, 2, 3, 3].map(|owner| Some(Box::pin(budget.acquire(&owners[owner], 1))));
    let mut granted = |held: &mut Vec<Permit>| {
        let ready = waits.iter_mut().position(|wait| {
            wait.as_mut().and_then(|wait| wait.now_or_never()).map(|permit| held.push(permit)).is_some()
        });
        ready.inspect(|index| waits[*index] = None)
    };
    assert_eq!(granted(&mut held), None);
    for next in [0, 2] {
        held.pop();
        assert_eq!(granted(&mut held), Some(next));
    }
    // One of the last two is granted and never polled, and the other still waits.
    held.pop();
    drop(waits);
    assert_eq!(budget.used(), 1);
}
