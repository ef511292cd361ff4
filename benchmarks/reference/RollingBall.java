import ij.plugin.filter.BackgroundSubtracter;
import ij.process.ShortProcessor;
import java.nio.ByteBuffer;

/**
 * ImageJ's Subtract Background with its default options, timed on a warm JVM.
 *
 * <p>Arguments: width, height, radii. Input: a 16-bit image. Output, for each radius: the least CPU
 * time of several runs in nanoseconds (a long), then the result. All are big-endian.
 */
public class RollingBall {
  static final int RUNS = 4; // the first also gives the just-in-time compiler its profile

  public static void main(String[] args) throws Exception {
    int width = Integer.parseInt(args[0]), height = Integer.parseInt(args[1]);
    short[] pixels = new short[width * height];
    ByteBuffer.wrap(System.in.readAllBytes()).asShortBuffer().get(pixels);
    var clock = java.lang.management.ManagementFactory.getThreadMXBean();
    for (int i = 2; i < args.length; i++) {
      long least = Long.MAX_VALUE;
      short[] result = null;
      for (int run = 0; run < RUNS; run++) {
        result = pixels.clone();
        var image = new ShortProcessor(width, height, result, null);
        long started = clock.getCurrentThreadCpuTime();
        new BackgroundSubtracter()
            .rollingBallBackground(image, Double.parseDouble(args[i]), false, false, false, true, true);
        least = Math.min(least, clock.getCurrentThreadCpuTime() - started);
      }
      ByteBuffer answer = ByteBuffer.allocate(Long.BYTES + 2 * result.length).putLong(least);
      answer.asShortBuffer().put(result);
      System.out.write(answer.array());
    }
    System.out.flush();
  }
}
