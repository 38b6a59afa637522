# The test split of the Grocery Store dataset (Klasson et al., MIT license), with its coarse classes.
title: Grocery
directory: grocery
num_classes: 43
num_test_images: 2485
downloads:
- url: https://github.com/marcusklasson/GroceryStoreDataset/archive/fc80ba90f803d79d0383df52c5a4ac5de99ff6fc.tar.gz
  archive_root: GroceryStoreDataset-fc80ba90f803d79d0383df52c5a4ac5de99ff6fc/dataset/test
  unpack:
    Fruit/Apple: apple
    Fruit/Avocado: avocado
    Fruit/Banana: banana
    Fruit/Kiwi: kiwi
    Fruit/Lemon: lemon
    Fruit/Lime: lime
    Fruit/Mango: mango
    Fruit/Melon: melon
    Fruit/Nectarine: nectarine
    Fruit/Orange: orange
    Fruit/Papaya: papaya
    Fruit/Passion-Fruit: passion fruit
    Fruit/Peach: peach
    Fruit/Pear: pear
    Fruit/Pineapple: pineapple
    Fruit/Plum: plum
    Fruit/Pomegranate: pomegranate
    Fruit/Red-Grapefruit: red grapefruit
    Fruit/Satsumas: satsumas
    Packages/Juice: juice
    Packages/Milk: milk
    Packages/Oat-Milk: oat milk
    Packages/Oatghurt: oatghurt
    Packages/Sour-Cream: sour cream
    Packages/Sour-Milk: sour milk
    Packages/Soy-Milk: soy milk
    Packages/Soyghurt: soyghurt
    Packages/Yoghurt: yoghurt
    Vegetables/Asparagus: asparagus
    Vegetables/Aubergine: aubergine
    Vegetables/Cabbage: cabbage
    Vegetables/Carrots: carrots
    Vegetables/Cucumber: cucumber
    Vegetables/Garlic: garlic
    Vegetables/Ginger: ginger
    Vegetables/Leek: leek
    Vegetables/Mushroom: mushroom
    Vegetables/Onion: onion
    Vegetables/Pepper: pepper
    Vegetables/Potato: potato
    Vegetables/Red-Beet: red beet
    Vegetables/Tomato: tomato
    Vegetables/Zucchini: zucchini
