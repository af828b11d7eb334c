# Writes 28 x 28 PGM images of noisy stripes into {train,val}/CLASS/, which must exist.

function write_image(file, angle,    frequency, phase, x, y, row) {
  angle += 0.5 * (rand() - 0.5)
  frequency = 0.6 + 0.8 * rand()
  phase = 2 * PI * rand()
  print "P2 28 28 255" > file
  for (y = 0; y < 28; y++) {
    row = ""
    for (x = 0; x < 28; x++) {
      row = row int(64 + 60 * sin(frequency * (y * cos(angle) - x * sin(angle)) + phase) + 128 * rand()) " "
    }
    print row > file
  }
  close(file)
}

BEGIN {
  PI = atan2(0, -1)
  srand(1)
  split("across falling down rising", classes)
  for (class = 1; class <= 4; class++) {
    for (n = 0; n < 1100; n++) {
      write_image((n < 1000 ? "train" : "val") "/" classes[class] "/" n ".pgm", (class - 1) * PI / 4)
    }
  }
}
