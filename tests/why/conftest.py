import pytest

from support.shop import Shop


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    orders = "(1, 'DE', 10), (2, 'DE', 20), (3, 'FR', 30), (4, 'FR', 40)"
    shop.load("orders", "id, country, amount", orders)
    return shop
