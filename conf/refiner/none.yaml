# @package model
refiner: null
