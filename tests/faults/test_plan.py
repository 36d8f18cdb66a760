from faults.plan import BACK_UP, KINDS, RESTORE, plan


def test_a_seed_fixes_the_order_of_faults():
    assert plan(1) == plan(1) != plan(2)


def test_every_seed_has_every_kind_and_a_backup_before_its_restore():
    for seed in range(50):
        first, second = plan(seed)
        kinds = [*first.writing, *first.streaming, RESTORE, *second.writing, *second.streaming]
        assert BACK_UP in first.writing[:-1]
        assert set(kinds) == {*KINDS, BACK_UP}
        assert len(kinds) - kinds.count(BACK_UP) > 20
