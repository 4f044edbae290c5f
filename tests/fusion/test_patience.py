from dataloader.fusion.patience import Patience


def turns_of_rest(patience):
    turns = 0
    while patience.is_resting:
        patience.rest()
        turns += 1
    return turns


def test_the_rest_is_in_proportion_to_the_loss_and_then_it_tries_again():
    patience = Patience(most_lost=4, rest_per_loss=10)
    rests = []
    for loss in (1, 1, 1, 1, 50, 50, 1):
        patience.lose(loss)
        rests.append(turns_of_rest(patience))
    assert rests == [0, 0, 0, 40, 0, 1000, 0]


def test_gains_make_up_for_losses():
    patience = Patience(most_lost=4, rest_per_loss=10)
    patience.lose(3)
    patience.gain()
    patience.lose(3)
    patience.gain(1)
    patience.lose(1)
    assert not patience.is_resting
    patience.lose(1)
    assert turns_of_rest(patience) == 40
