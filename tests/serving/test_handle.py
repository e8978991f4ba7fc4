from oarlock.serving.repository.handle import ModelHandle


def test_retired_handle_is_released_by_its_last_reference():
    handle = ModelHandle("1", servable=None, queue=None)
    assert handle.try_acquire()
    with handle:
        assert handle.try_acquire()
        with handle:
            handle.retire()
            assert not handle.try_acquire()
        assert not handle.wait_until_released(0)
    assert handle.wait_until_released(0)


def test_unreferenced_handle_is_released_only_once_retired():
    handle = ModelHandle("1", servable=None, queue=None)
    assert handle.try_acquire()
    with handle:
        pass
    assert not handle.wait_until_released(0)
    handle.retire()
    assert handle.wait_until_released(0)
